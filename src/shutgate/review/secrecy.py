"""Which of a client's literal settings may be copied into a policy, and so into git."""

import os
import re

_SECRET_WORD = r"key|token|secret|pass|pwd|auth|credential|bearer|cookie|session|signature|dsn|webhook"
SECRET_NAME = re.compile(rf"{_SECRET_WORD}|(?<![a-z])(pw|pin|pat|otp|sig|code)(?![a-z])", re.IGNORECASE)
_PLAIN_NAME = re.compile(
    r"(.*[_-])?(ENV|LEVEL|MODE|DIR|FOLDER|ROOT|HOME|FILE|HOST|PORT|URL|REGION|PROFILE|TOOLSETS|TIMEOUT|TRANSPORT|TZ"
    r"|TIMEZONE|LANG|VERSION|ENCODING|ACCEPT|TYPE)|.*PATH",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(r"|true|false|yes|no|on|off|[0-9]{1,5}(\.[0-9]{1,3})?", re.IGNORECASE)
_REVISION = re.compile(r"@(sha256:)?[0-9a-f]{7,64}\b")
_CREDENTIAL = re.compile(
    rf"(?i:(?:{_SECRET_WORD})[a-z_-]{{0,20}}[\"']?\s{{0,4}}[=: ]\s{{0,4}}\S)"  # `password=...`, `Bearer ...`
    r"|(?i:[?&;](?:pw|pin|pat|sig|code|k|t)=)"
    r"|://[^/\s@]{1,500}@|(?<![\w/.-])[\w.-]{1,64}:[^\s/@]{1,200}@"  # a URL's or a DSN's user and password
    r"|\b(?:[sprk]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|hf_|npm_|whsec_)[\w-]{6}"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)


def holds_secret(text: str) -> bool:
    """Whether there seems to be a credential somewhere in it."""
    if os.path.exists(text.replace("\x00", "")):
        return False
    text = _REVISION.sub("", text)
    return bool(_CREDENTIAL.search(text)) or any(map(_looks_random, re.findall(r"[A-Za-z0-9]{16,}", text)))


def _looks_random(run: str) -> bool:
    return not run.isalpha() or sum(map(str.isupper, run)) > len(run) / 4


def is_plain_setting(name: str, value: str) -> bool:
    """A variable or header is taken for a secret unless it is plainly something else."""
    if not value:
        return True
    if SECRET_NAME.search(name) or holds_secret(value):
        return False
    return bool(_PLAIN_VALUE.fullmatch(value) or _PLAIN_NAME.fullmatch(name))


def is_plain_word(word: str, before: str) -> bool:
    """For a word of a command line, given the one before it."""
    if setting := re.fullmatch(r"(?:--env=|-e)?([A-Za-z_][A-Za-z0-9_]*)=(?!=)(.*)", word, re.DOTALL):
        return is_plain_setting(setting[1], setting[2])
    flagged = (
        before.startswith("-") and "=" not in before and (SECRET_NAME.search(before) or before in ("-p", "-k", "-H"))
    )
    if flagged and not word.startswith("--") and not os.path.exists(word.replace("\x00", "")):
        return before == "-p" and re.fullmatch(r"[0-9]{1,5}(:[0-9]{1,5})?|@.*", word) is not None
    return not holds_secret(word)
