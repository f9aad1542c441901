"""HOST:PORT."""

import re

from xce.model.errors import BadInput


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]{1,253})):([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise BadInput(f"'{text}' is not an address: write it like 127.0.0.1:7411 or head1:7411.")
    return match[1] or match[2], int(match[3])


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"127(\.[0-9]+){3}|::1|localhost", host))
