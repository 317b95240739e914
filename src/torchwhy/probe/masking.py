"""Take secrets out of command lines and source text, since reports get pasted in public."""

from __future__ import annotations

import re
from typing import Sequence

MASK = "***"

# The word has to end the name: `--hf-token` is a secret, `--tokenizer` and `--max-tokens` are not.
_SECRET_NAME = (
    r"(?:(?<!(?:pad|eos|bos|unk|sep|cls|ask)[-_])token|secret|password|passwd|passphrase|credentials?|auth|authorization"
    r"|(?:api|access|secret|private|license|auth|app|wandb|comet|neptune|clearml|openai|anthropic|azure|aws|hf)"
    r"[-_.]?key(?:[-_]?id)?|(?:db|sql|pg|redis|smtp|user|admin)[-_.]?(?:pass|pwd))"
)
_SECRET_FLAG = re.compile(rf"--?(?!-?(?:no|use)[-_])(?:[\w.-]*{_SECRET_NAME}|key|pass|pwd)", re.IGNORECASE)
_WORD = r"""(?:"[^"]*"|'[^']*'|\S*[^\s'")])"""
_SHELL_VALUE = re.compile(
    rf"({_SECRET_NAME}=|--(?!no[-_]|use[-_])[\w.-]{{0,40}}{_SECRET_NAME}\s+|--key[=\s]){_WORD}", re.IGNORECASE
)
_STRING_VALUE = re.compile(
    rf"""((?:{_SECRET_NAME}|login\(key|\bpwd)["']?\]?\s*(?::\s*str\s*=|[=:]|(?-i:(?<=[A-Z]["'])),)\s*[brfu]?(["']))(?![\[<])[^"'\n]+(?=\2)""",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)[^/\s@\"']+(?=@)")
_URL_SIGNATURE = re.compile(r"([?&](?:sig|signature|x-amz-signature|key)=)[^&\s\"']+", re.IGNORECASE)
_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|AIza)(?=[\w-]*[A-Z0-9])[A-Za-z0-9-]{16,}[\w-]*"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|(?<=Bearer )[\w.~+/=-]+|(?<=login\([\"'])[0-9a-f]{40}"
)


def mask_command(command: Sequence[str]) -> list[str]:
    masked = []
    for before, word in zip(["", *command], command):
        if _SECRET_FLAG.fullmatch(before) and not word.startswith("--"):
            masked.append(MASK)
        elif re.fullmatch(rf"[\w.+-]*{_SECRET_NAME}", word.partition("=")[0], re.IGNORECASE) and "=" in word:
            masked.append(f"{word.partition('=')[0]}={MASK}")
        else:
            masked.append(mask_source(_SHELL_VALUE.sub(rf"\1{MASK}", word)))
    return masked


def mask_source(text: str) -> str:
    """Mask inside string literals only, so that the code still parses and keeps its line numbers."""
    text = _STRING_VALUE.sub(rf"\1{MASK}", text)
    text = _URL_SIGNATURE.sub(rf"\1{MASK}", text)
    return _KNOWN_TOKEN.sub(MASK, _URL_USER.sub(MASK, text))
