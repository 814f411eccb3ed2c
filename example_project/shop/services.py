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


def refund(reference: str) -> str:
    """Return the bank's reference for the refund. It refunds a charge once, however often it is asked."""
    _call("bank")
    return reference.replace("ch_", "re_")


def call_merchant(merchant: str | None, event: object) -> None:
    _call(f"server of {merchant}")


def send_mail(to: str, subject: str) -> None:
    _call("mail server")
    if to.endswith(".invalid"):
        raise smtplib.SMTPRecipientsRefused({to: (550, b"No such mailbox")})


def pack(product: str, quantity: int) -> None:
    _call("warehouse")


def book_parcel(postcode: str, order_id: UUID) -> str:
    """Return the tracking number."""
    _call("carrier")
    if not postcode.isdecimal():
        raise UnknownPostcode(f"The carrier does not deliver to {postcode!r}.")
    return f"PX{order_id.hex[:10].upper()}"
