"""Stand-ins for a bank, a mail server and a carrier. Like the real ones, they are slow and sometimes fail."""

import random
import smtplib
import time
from decimal import Decimal
from uuid import UUID

CARD_LIMIT = 500
OUTAGE_RATE = 0.08


class CardDeclined(Exception):
    pass


class UnknownPostcode(Exception):
    pass


def _call(service: str) -> None:
    time.sleep(random.uniform(0.02, 0.2))
    if random.random() < OUTAGE_RATE:
        raise TimeoutError(f"The {service} did not answer in time.")


def charge(amount: Decimal, order_id: UUID) -> str:
    """Return the bank's reference. The order's id lets the bank recognise a charge that is made again."""
    _call("bank")
    if amount > CARD_LIMIT:
        raise CardDeclined(f"{amount} is over the card's limit.")
    return f"ch_{order_id.hex[:12]}"


def send_mail(to: str, subject: str) -> None:
    _call("mail server")
    if to.endswith(".invalid"):
        raise smtplib.SMTPRecipientsRefused({to: (550, b"No such mailbox")})


def book_parcel(postcode: str, order_id: UUID) -> str:
    """Return the tracking number."""
    _call("carrier")
    if not postcode.isdecimal():
        raise UnknownPostcode(f"The carrier does not deliver to {postcode!r}.")
    return f"PX{order_id.hex[:10].upper()}"
