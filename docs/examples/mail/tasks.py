import os
import smtplib
from email.message import EmailMessage


def send_mail(run):
    message = EmailMessage()
    message["From"] = "shop@example.org"
    message["To"] = run.data["to"]
    message["Subject"] = run.data["subject"]
    # The same on every attempt, so that a mailbox can drop a second copy.
    message["Message-ID"] = f"<{run.job}.{run.id}@example.org>"
    message.set_content(run.data["text"])
    with smtplib.SMTP(os.environ["SMTP_SERVER"], local_hostname="shop.example.org") as server:
        server.send_message(message)
    return message["Message-ID"]
