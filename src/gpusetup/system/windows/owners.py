"""Who could have written a file, as far as its owner tells. Its ACL is not read."""

import sys

assert sys.platform == "win32"


import ctypes
import os
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from functools import cache

from gpusetup.system.base import A_STRANGER
from gpusetup.system.windows import api

# The system, the administrators, and everyone: a drive without owners says that.
_TRUSTED = ("S-1-5-18", "S-1-5-32-544", "S-1-1-0")
_OWNER, _USER, _QUERY = 1, 1, 8
_ROOM = 1024
_security = api.function("advapi32", "GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_owner_in = api.function("advapi32", "GetSecurityDescriptorOwner", BOOL, LPVOID, LPVOID, LPVOID)
_open_token = api.function("advapi32", "OpenProcessToken", BOOL, HANDLE, DWORD, LPVOID)
_ask_token = api.function("advapi32", "GetTokenInformation", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_to_text = api.function("advapi32", "ConvertSidToStringSidW", BOOL, LPVOID, LPVOID)


def stranger_behind(path: str) -> int | None:
    owners = {_owner_of(path), _owner_of(os.path.dirname(path))}
    return None if owners <= {"", identify_caller(), *_TRUSTED} else A_STRANGER


def _owner_of(path: str) -> str:
    descriptor, owner = ctypes.create_string_buffer(_ROOM), LPVOID()
    try:
        _security(path, _OWNER, descriptor, _ROOM, ctypes.byref(DWORD()))
    except OSError as error:
        return "unknown" if error.winerror == api.DENIED else ""  # some filesystems have no such thing
    _owner_in(descriptor, ctypes.byref(owner), ctypes.byref(BOOL()))
    return _as_text(owner) if owner else ""


@cache
def identify_caller() -> str:
    token, user = HANDLE(), ctypes.create_string_buffer(_ROOM)
    _open_token(HANDLE(-1), _QUERY, ctypes.byref(token))  # of this process
    _ask_token(token, _USER, user, _ROOM, ctypes.byref(DWORD()))
    api.close(token)
    return _as_text(LPVOID.from_buffer(user))


def _as_text(identifier: LPVOID) -> str:
    text = LPWSTR()
    _to_text(identifier, ctypes.byref(text))
    copy = text.value or ""
    ctypes.WinDLL("kernel32").LocalFree(text)
    return copy
