"""Finds the logging statements of a C++ file of the datasystem, and writes an example message for each.

This is no C++ parser. It knows the datasystem's logging macros, `<<` chains, `FormatString`, and text that
is put together in a local variable first. Every other expression is a value, and gets an example that is
guessed from its name.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_QUOTED = rf"{_STRING}|'(?:[^'\\\n]|\\.)'"
_COMMENT_OR_QUOTED = re.compile(rf"({_QUOTED})|//[^\n]*|/\*.*?\*/|^[ \t]*#define(?:[^\n]*\\\n)*[^\n]*", re.S | re.M)
_TOKEN = re.compile(rf"{_QUOTED}|<<|::|[()\[\]{{}},;?:+]")
_STREAM_MACRO = r"(?:SLOW_|[PV])?LOG(?:_IF|_EVERY_[NT]|_FIRST\w*_N|_IF_EVERY_N)?"
STATUS = "code: [OK], msg: []"
# These take the message as their last argument. By the end of a macro's name, what it prints after the message:
_ARGUMENT_MACROS = {
    "LOG_IF_OR_VLOG": "",
    "RETURN_IF_NOT_OK_PRINT_ERROR_MSG": f". Detail: {STATUS}",
    "LOG_IF_ERROR": f". Detail: {STATUS}",
    "CHECK_FAIL_RETURN_STATUS_PRINT_ERROR": "",
    "RETURN_STATUS_LOG_ERROR": "",
}
_MACRO = re.compile(rf"\b(?:({_STREAM_MACRO})|\w*?({'|'.join(_ARGUMENT_MACROS)}))\(")
_CONVERSION = re.compile(r"%%|%[-+ 0#]*\d*(?:\.(\d+))?(?:ll|l|z|h)?([a-zA-Z])")
_LOCAL = re.compile(r"(\w+)(?:\.(?:c_)?str\(\))?")
_ESCAPES = {"n": "\n", "t": "\t"}
_CONSTANT = re.compile(rf"\bconst(?:expr)? [\w:* ]*?\b([A-Z_]+|k\w+)(?:\[\])? =\s*((?:{_STRING}\s*)+);")
_SHARED_CONSTANTS = {"PIPLN_LOG_PREFIX": '"[PIPLN RH2D] "'}  # defined in a header
_LOGGING_HELPER = re.compile(r"\bvoid (?:\w+::)?(\w*Log\w*)\(")

# The example for a value, by its expression. The first that matches decides; any other value is a number.
_EXAMPLES = tuple(
    (re.compile(pattern), example)
    for pattern, example in (
        (r"^operationName$", "CreateMeta"),  # a helper in a header, whose callers are in another file
        (r"^std::(fixed|setprecision|endl|dec|hex|boolalpha)", ""),
        (r"(?i)cost.*GetInfo\(\)$", "exceed 3ms: {Total: 7 ms; }"),
        (r"(?i:size|length|count)\(\)$|Elapsed|NsToUs|\w[UM]s$", "7"),
        (r"(?i)addr|endpoint|hostport|->first", "10.0.0.2:31501"),
        (r"(\b(rc|status|result|res|ret)|Rc|Status|Result|Err)_?(\.ToString\(\))?$", STATUS),
        (r"^FormatSlowPhases", "[data_transfer]"),
        (r"^FormatPhases", "{data_transfer:7}"),
        (r"(?i)(key|id|name|path|method)s?_?(\(\))?\)?$", "word"),
    )
)


@dataclass(frozen=True)
class Statement:
    """One logging statement.

    `example` is a message that it could print. `fixed_text` is the same with `{}` in place of each value.
    """

    line: int
    macro: str
    level: str  # I, W or E
    example: str
    fixed_text: str


@dataclass(frozen=True)
class _Value:
    """A part of a message that differs from line to line."""

    example: str


_Piece = str | _Value
_SOURCE_AND_DESTINATION = _Value(", src=10.0.0.1:31501, dst=10.0.0.2:31501")


@dataclass(frozen=True)
class _Scope:
    """What a name can stand for: `texts` are constants and parameters, `before` is the function's code so far."""

    texts: dict[str, str]
    before: str


def statements(source: str) -> Iterator[Statement]:
    code = _COMMENT_OR_QUOTED.sub(lambda found: found[1] or "\n" * found[0].count("\n"), source)
    constants = _SHARED_CONSTANTS | dict(_CONSTANT.findall(code))
    for found in _MACRO.finditer(code):
        arguments, end = _split(code, ",", found.end())
        message = _split(code, ";", end + 1, limit=1)[0][0] if found[1] else arguments[-1]
        tail = _ARGUMENT_MACROS.get(found[2], "")
        macro = found[0][:-1]
        severity = arguments[0] if found[1] or macro.endswith("VLOG") else "ERROR"
        before = code[code.rfind("\n}\n", 0, found.start()) + 1 : found.start()]
        for parameters in _parameter_texts(message, before, code):
            pieces = [*_pieces(message, _Scope(constants | parameters, before)), tail]
            yield Statement(
                line=code.count("\n", 0, found.start()) + 1,
                macro=macro,
                level={"WARNING": "W", "ERROR": "E", "FATAL": "E"}.get(severity, "I"),
                example="".join(p if isinstance(p, str) else p.example for p in pieces),
                fixed_text="".join(p if isinstance(p, str) else "{}" if p.example else "" for p in pieces),
            )


def _parameter_texts(message: str, before: str, code: str) -> list[dict[str, str]]:
    """For a helper that logs a name which it was given: each name that its callers in this file give it."""
    for helper in _LOGGING_HELPER.finditer(before):
        for position, parameter in enumerate(_split(before, ",", helper.end())[0]):
            name = re.split(r"\W", parameter)[-1]
            if re.search("char|string", parameter) and re.search(rf"\b{name}\b", message):
                calls = (_split(code, ",", call.end())[0] for call in re.finditer(rf"\b{helper[1]}\(", code))
                given = {call[position] for call in calls if len(call) > position and call[position][:1] == '"'}
                if given:
                    return [{name: text} for text in sorted(given)]
    return [{}]


def _split(code: str, separator: str, start: int = 0, limit: int = 0) -> tuple[list[str], int]:
    """Cuts at each `separator` outside brackets, up to an unmatched closing bracket. Also says where it stopped."""
    parts: list[str] = []
    depth, end = 0, len(code)
    for token in _TOKEN.finditer(code, start):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        if depth < 0 or (depth == 0 and token[0] == separator and len(parts) + 1 == limit):
            end = token.start()
            break
        if depth == 0 and token[0] == separator:
            parts.append(code[start : token.start()].strip())
            start = token.end()
    return [*parts, code[start:end].strip()], end


def _pieces(expression: str, scope: _Scope) -> list[_Piece]:
    expression = " ".join(line.strip() for line in expression.splitlines()).strip()
    if not expression:
        return []
    if len(branches := _split(expression, "?")[0]) > 1:
        return _pieces(_split(branches[1], ":")[0][0], scope)
    for operator in ("<<", "+") if '"' in expression else ("<<",):
        if len(operands := _split(expression, operator)[0]) > 1:
            return [piece for operand in operands for piece in _pieces(operand, scope)]
    if literal := re.match(_STRING, expression):
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[0][1:-1])
        return [text, *_pieces(expression[literal.end() :], scope)]
    if prefixed := re.match(r'([A-Z_]+) *(".*)', expression):
        return _pieces(prefixed[1], scope) + _pieces(prefixed[2], scope)
    if call := re.match(r"(FormatString|AppendSrcDstForLog|std::string|)\(", expression):
        arguments, end = _split(expression, ",", call.end())
        if call[1] == "AppendSrcDstForLog":
            return [*(_pieces(arguments[0], scope) if len(arguments) == 3 else []), _SOURCE_AND_DESTINATION]
        if end == len(expression) - 1:
            return _formatted(arguments, scope) if call[1] == "FormatString" else _pieces(arguments[0], scope)
    if (local := _LOCAL.fullmatch(expression)) and (built := _built_text(local[1], scope)):
        return built
    return [_Value(next((text for name, text in _EXAMPLES if name.search(expression)), "7"))]


def _formatted(arguments: list[str], scope: _Scope) -> list[_Piece]:
    values = iter(arguments[1:])
    pieces: list[_Piece] = []
    for piece in _pieces(arguments[0], scope):
        if not isinstance(piece, str):
            pieces.append(piece)
            continue
        start = 0
        for conversion in _CONVERSION.finditer(piece):
            pieces.append(piece[start : conversion.start()])
            start = conversion.end()
            if conversion[0] == "%%":
                pieces.append("%")
            elif conversion[2] == "s":
                pieces += _pieces(next(values, ""), scope)
            else:
                decimals = int(conversion[1] or 6) if conversion[2] == "f" else 0
                pieces.append(_Value(f"{7:.{decimals}f}"))
                next(values, "")
        pieces.append(piece[start:])
    return pieces


def _built_text(name: str, scope: _Scope) -> list[_Piece]:
    """What was streamed into a local variable, or assigned to it, if that holds any fixed text."""
    if name in scope.texts:
        return _pieces(scope.texts[name], _Scope({}, ""))
    pieces: list[_Piece] = []
    for found in re.finditer(rf"(?m)^ *(?:(?:const )?(?:auto|std::string) &?)?{name} *(<<|\+?=)", scope.before):
        text = _split(scope.before, ";", found.end(), limit=1)[0][0]
        kept = [] if found[1] == "=" else pieces
        pieces = kept + _pieces(text, _Scope(scope.texts, scope.before[: found.start()]))
    return pieces if any(isinstance(piece, str) and piece for piece in pieces) else []
