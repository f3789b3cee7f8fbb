"""Tells cloud-init that nodeboot's user data has a reader.

Since 23.4, cloud-init calls itself degraded for user data of a type that it does not know.
"""

import logging

OUR_TYPE = "application/vnd.nodeboot.config+yaml"
# What cloud-init calls user data that is not MIME, and that starts in no way that it knows.
UNKNOWN_TYPE = "text/x-not-multipart"


def list_types():
    return [OUR_TYPE, UNKNOWN_TYPE]


def handle_part(data, ctype, filename, payload):
    if ctype != UNKNOWN_TYPE or not payload:
        return
    text = payload.decode(errors="replace") if isinstance(payload, bytes) else payload
    if "nodeboot/" not in text:
        logging.getLogger(__name__).warning("Unhandled non-multipart (%s) userdata", ctype)
