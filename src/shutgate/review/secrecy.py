"""Which of a client's literal settings may be copied into a policy, and so into git."""

import os
import re
from collections.abc import Sequence

SECRET_NAME = re.compile(
    r"key|token|secret|pass|pwd|auth|credential|bearer|cookie|session|signature|dsn|webhook|jwt|licen[cs]e|appid"
    r"|(?<![a-z])(?:pw|pin|pat|otp|sig|code)(?![a-z])|(?-i:(?<=[a-z])(?:PAT|Pat|Pw|Pin)(?![a-z]))",
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile(
    r"(.*[_-])?(ENV|LEVEL|MODE|DIR|FOLDER|ROOT|HOME|FILE|HOST|PORT|URL|REGION|PROFILE|TOOLSETS|TIMEOUT|TRANSPORT|TZ"
    r"|TIMEZONE|LANG|VERSION|ENCODING|ACCEPT|TYPE)|.*PATH",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(r"|true|false|yes|no|on|off|[0-9]{1,5}(\.[0-9]{1,3})?", re.IGNORECASE)
_PLAIN_URL = re.compile(r"[\w+]+://[^/?#]*(/([a-z._-]{0,15}|v[0-9]+))*")  # a hook's path is its credential
_IMAGE_DIGEST = re.compile(r"@sha256:[0-9a-f]{64}\b")
_REVISION = re.compile(r"@[0-9a-f]{7,64}\b")
_CREDENTIAL = re.compile(
    rf"(?i:(?:{SECRET_NAME.pattern})[\w-]{{0,20}}[\"']?\s{{0,4}}[=: ]\s{{0,4}}\S)"  # `password=...`, `Bearer ...`
    r"|(?i:[?&;][kt]=)"
    r"|://[^/\s@]{1,500}@|://[^/\s:]{0,64}:(?![0-9]{1,5}/)[^@]{1,500}@"  # a URL's user and password
    r"|(?<![\w/.-])[\w.-]{1,64}(?::[^\s/@]{1,200}@|/[^\s/@]{1,200}@[\w.-]{1,200}:[0-9])"  # a DSN's
    r"|\b(?:[sprk]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|hf_|npm_|whsec_)[\w-]{6}"
    r"|hooks\.slack\.com/|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)


def _is_file(text: str) -> bool:
    """A bare word is not taken for one: a password may well be the name of a folder."""
    return ("/" in text or "." in text) and os.path.exists(text)


def holds_secret(text: str) -> bool:
    """Whether there seems to be a credential somewhere in it."""
    if _is_file(text):
        return False
    text = _IMAGE_DIGEST.sub("", text)
    return bool(_CREDENTIAL.search(text)) or _looks_random(_REVISION.sub("", text))


def _looks_random(text: str) -> bool:
    for run in re.findall(r"[A-Za-z0-9]{16,}", text):
        if not run.isalpha() or sum(map(str.isupper, run)) > len(run) / 4:
            return True
    # Base64's punctuation breaks a key into short runs, but it still changes between cases and digits far too often.
    turns = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
    runs = re.findall(r"[A-Za-z0-9_+/-]{20,}", text)
    return any(len(turns.findall(run)) >= max(4, len(run) / 10) and not run.islower() for run in runs)


def is_plain_setting(name: str, value: str) -> bool:
    """A variable or header is taken for a secret unless it is plainly something else."""
    if not value:
        return True
    if SECRET_NAME.search(name) or holds_secret(value) or ("://" in value and not _PLAIN_URL.fullmatch(value)):
        return False
    return bool(_PLAIN_VALUE.fullmatch(value) or _PLAIN_NAME.fullmatch(name))


def is_plain_word(word: str, earlier: Sequence[str]) -> bool:
    """For a word of a command line, given those before it. The word may itself be a command line, for a shell."""
    parts = [] if _is_file(word) else word.split()
    inner = (_is_plain(part, parts[max(0, n - 2) : n]) for n, part in enumerate(parts if parts[1:] else ()))
    return _is_plain(word, earlier) and all(inner)


def _is_plain(word: str, earlier: Sequence[str]) -> bool:
    before = earlier[-1] if earlier else ""
    if setting := re.fullmatch(r"(?:--env=|-e)?([A-Za-z_][A-Za-z0-9_]*)=(?!=)(.*)", word, re.DOTALL):
        return is_plain_setting(setting[1], setting[2]) and not _is_secret_flag(before)
    if joined := re.fullmatch(r"(--[\w-]+(?==)|-p(?![a-z-]*(?:=|$)))=?(.+)", word, re.DOTALL):
        before, word = joined.groups()
    elif word.startswith("--"):
        before = ""
    if before in ("-H", "--header", "--headers") and ":" in word:
        return is_plain_setting(*map(str.strip, word.split(":", 1)))
    if before in ("-u", "--user") and ":" in word:
        return re.fullmatch(r"[0-9]+:[0-9]+", word) is not None
    if before in ("-p", "-P") and re.fullmatch(r"[0-9.:]*:[0-9]{1,5}|[0-9]{1,5}(\.[0-9]+)?|@.*", word):
        return True  # a port, a version of Python or a package
    # `-e NAME VALUE`, except that a container's `-e NAME` stands alone.
    paired = len(earlier) > 1 and earlier[-2] in ("-e", "--env", "-H", "--headers") and "run" not in earlier
    if paired and re.fullmatch(r"[\w-]+", before) and not word.startswith("-"):
        return is_plain_setting(before, word)
    return not holds_secret(word) and (_is_file(word) or not _is_secret_flag(before))


def _is_secret_flag(word: str) -> bool:
    named = re.fullmatch(r"-(?!-no-)[^=]+", word) and SECRET_NAME.search(word)
    return bool(named) or word in ("-p", "-P", "-k")
