from datetime import date
from decimal import Decimal

from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel
from tasks import invoice

import schedd

app = FastAPI()


class Order(BaseModel):
    customer: int
    prices: list[Decimal]
    day: date


@app.post("/invoices", status_code=202)
async def create(order: Order) -> dict[str, int]:
    try:
        handle = await invoice.aenqueue(order.customer, order.prices, order.day)
    except schedd.DaemonDown:
        raise HTTPException(503, "try again later") from None
    return {"id": handle.id}


@app.get("/invoices/{id}")
async def read(id: int, response: Response) -> dict[str, str]:
    try:
        total, due = await invoice.handle(id).aresult(timeout=10)
    except schedd.WaitTimeout:
        response.status_code = 202
        return {"state": "not ready"}
    except schedd.NotFound:
        raise HTTPException(404) from None
    except schedd.TaskFailed as failure:
        raise HTTPException(500, failure.state) from None
    return {"total": str(total), "due": due.isoformat()}
