from api import app
from fastapi.testclient import TestClient

import schedd


def test_an_order_is_billed_once():
    order = {"customer": 7, "prices": ["1.10", "2.20"], "day": "2027-03-01"}
    with schedd.testing.capture() as queue, TestClient(app) as browser:
        for _ in range(2):
            assert browser.post("/invoices", json=order).json() == {"id": 1}
        assert [run.kwargs["customer"] for run in queue.runs] == [7]
        queue.drain()
        assert browser.get("/invoices/1").json() == {"total": "3.30", "due": "2027-03-31"}
