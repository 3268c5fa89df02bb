"""Keeping a job's words from acting as mentions, links or formatting in a chat."""

import re

_BREAK = "\u200b"  # a space of no width

# What a break makes harmless: @everyone, <!channel>, <at>, <users/all>, [text](link), and the
# mentions of OneBot and KOOK. A code block is not enough: Discord and Matrix notify from inside.
_TRIGGER = re.compile(r"[@<](?=\S)|\](?=\()|\[(?=CQ:|URL=)|\((?=(?:met|rol|chn)\))", re.IGNORECASE)

# By the name of Apprise's class. These deliver text as it is, to a person or to a program.
_LITERAL = {
    *("Email", "Brevo", "MailerSend", "Mailgun", "Office365", "Postmark", "Resend", "SendGrid"),
    *("SendPulse", "SES", "SMTP2Go", "SparkPost"),
    *("JSON", "Form", "XML", "MQTT", "AMQP", "SNS", "Syslog", "RSyslog", "Ntfy", "Pushover"),
}
# These show Markdown whatever they are sent, or lack an escape for it, but have code blocks.
_FENCED = {
    *("Discord", "Fluxer", "GoogleChat", "Guilded", "Mattermost", "Misskey", "NextcloudTalk"),
    *("Revolt", "RocketChat", "Ryver", "Slack", "Zulip"),
}


def is_fenced(service: str) -> bool:
    return service in _FENCED


def inert(text: str, service: str) -> str:
    """The same text to the eye, with no mention or disguised link."""
    return text if service in _LITERAL else _TRIGGER.sub(rf"\g<0>{_BREAK}", text)


def code_block(text: str) -> str:
    """A Markdown block that nothing in the text can close."""
    # Apprise ends Discord's block at a heading.
    inside = re.sub(r"(?<=`)(?=`)|^(?=[ \t]*#)", _BREAK, text.rstrip("\n"), flags=re.MULTILINE)
    return f"```\n{inside}\n```"
