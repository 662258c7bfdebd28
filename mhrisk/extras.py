"""The optional extras, and the one line that says how to get one."""

from importlib.util import find_spec

from mhrisk.errors import InputError


def how_to_install(extra: str) -> str:
    return f"install the extra: pip install '.[{extra}]' in a checkout of mhrisk"


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{purpose}, {how_to_install(extra)}")
