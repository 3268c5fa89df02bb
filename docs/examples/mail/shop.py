from flask import Flask, request

import schedd

app = Flask(__name__)
jobs = schedd.Client()


@app.post("/orders/<int:order>/confirm")
def confirm(order):
    mail = {"to": request.form["email"], "subject": f"Order {order}", "text": "Thank you!"}
    return {"run": jobs.enqueue("send-mail", mail, id=f"confirm-{order}")}, 202
