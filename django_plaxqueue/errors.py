"""The errors that callers handle. Their code and status are the same in every interface."""

from django.db import ProgrammingError


class PlaxQueueError(Exception):
    code = "error"
    status = 500


class InvalidArgument(PlaxQueueError, ValueError):
    code = "invalid_argument"
    status = 400


class NotFound(PlaxQueueError):
    code = "not_found"
    status = 404


class AlreadyExists(PlaxQueueError):
    code = "already_exists"
    status = 409


class ReceiptMismatch(PlaxQueueError):
    code = "receipt_mismatch"
    status = 409


class LeaseExpired(ReceiptMismatch):
    code = "lease_expired"
    status = 410


class Busy(PlaxQueueError):
    """A restore or a delete could not have its primitive to itself in time. Nothing was changed."""

    code = "busy"
    status = 409


class BodyTooLarge(PlaxQueueError):
    code = "body_too_large"
    status = 413


class Paused(PlaxQueueError):
    code = "paused"
    status = 423


class NotMigrated(PlaxQueueError, ProgrammingError):
    """The database lacks a table, a column or an index that this version needs."""

    code = "not_migrated"
    status = 503


class Unauthorized(PlaxQueueError):
    """Remote access only: there is no active token."""

    code = "unauthorized"
    status = 401


class Forbidden(PlaxQueueError):
    """Remote access only: the scope, group or topic was not granted."""

    code = "forbidden"
    status = 403
