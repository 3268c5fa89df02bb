from datetime import date, timedelta
from decimal import Decimal

import schedd


@schedd.task(job="shop", retries=3, unique=True, key=lambda customer, prices, day: customer)
async def invoice(customer: int, prices: list[Decimal], day: date) -> tuple[Decimal, date]:
    if not prices:
        raise schedd.CannotRun("there is nothing to bill")
    return sum(prices, Decimal()), day + timedelta(days=30)
