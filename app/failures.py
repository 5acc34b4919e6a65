"""What a user is told about any exception, in whichever process it was raised."""

import errno
import logging

from app.errors import OutOfMemoryError, StorageFullError
from core.errors import CoreError
from labelset.errors import InvalidDataError, LabelsetError, ServiceError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger(__name__)


def explain(error: Exception) -> LabelsetError:
    match error:
        case LabelsetError():
            return error
        case CoreError():
            return InvalidDataError(str(error))
        case MemoryError():
            return OutOfMemoryError("The server ran out of memory. Send less, or give it more.")
        case OSError() if error.errno in _NO_ROOM:
            return StorageFullError(
                "The store's disk is full, so nothing was saved. Free some space and try again."
            )
    log.error("unexpected error", exc_info=error)
    return ServiceError(f"An unexpected {type(error).__name__} occurred; the log has its trace.")
