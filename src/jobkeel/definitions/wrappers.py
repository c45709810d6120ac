"""What a decorated function, a partial or a callable object takes, and whether it is async.

`inspect` answers for the innermost function, but a wrapper may add parameters or fill some in.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from inspect import Parameter, Signature
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

Function = Callable[..., Any]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def is_async_to_sync(function: Function) -> bool:
    """asgiref's wrapper, which has neither the function's name nor `__wrapped__`."""
    return type(function).__name__ == "AsyncToSync" and hasattr(function, "awaitable")


def _inside(function: Function) -> Any:
    """The callable one layer further in, or None."""
    if is_async_to_sync(function):
        return vars(function)["awaitable"]
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if hasattr(function, "__wrapped__"):
        return function.__wrapped__
    is_object = not isinstance(function, type) and inspect.isfunction(type(function).__call__)
    return function.__call__ if is_object else None  # type: ignore[operator]


def layers(function: Function) -> Iterator[Function]:
    """The callable and all that it wraps, outermost first."""
    while function is not None:
        yield function
        function = _inside(function)


def innermost(function: Function) -> Function:
    return list(layers(function))[-1]


class _InnerCall(NamedTuple):
    """How a wrapper's source calls the function that it wraps."""

    leading: int | None = None  # how many arguments come before `*args`, if that is plain to see
    supplied: frozenset[str] = frozenset()  # the keywords that the wrapper fills in
    is_returned: bool = False  # the wrapper returns the call's result and nothing else
    result: str | None = None  # the wrapper's own return annotation, which `wraps` overwrites


def _inner_call(wrapper: Function, wrapped: Function) -> _InnerCall:
    if not inspect.isfunction(wrapper):
        return _InnerCall(is_returned=hasattr(wrapper, "cache_info"))
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            if cell.cell_contents is wrapped:
                return _read_call(wrapper.__code__, name)
    return _InnerCall()


@lru_cache(maxsize=256)
def _read_call(code: CodeType, name: str) -> _InnerCall:
    import ast

    try:
        source = inspect.getsource(code)
        nodes = list(ast.walk(ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)))
    except (OSError, SyntaxError):
        return _InnerCall()
    calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") == name]
    if not calls:
        return _InnerCall()
    counts = {
        next((i for i, given in enumerate(call.args) if isinstance(given, ast.Starred)), None)
        for call in calls
    }
    spread = {getattr(k.value, "id", "") for call in calls for k in call.keywords if not k.arg}
    assigned = [
        node.slice
        for node in nodes
        if isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) in spread
    ]
    supplied = set.intersection(*({k.arg for k in call.keywords if k.arg} for call in calls))
    supplied |= {str(key.value) for key in assigned if isinstance(key, ast.Constant)}
    # A wrapper that also looks a keyword up expects that its caller may pass it.
    supplied -= {str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in assigned}
    results = {
        getattr(node.targets[0], "id", "")
        for node in nodes
        if isinstance(node, ast.Assign) and node.value in calls
    }
    own = next((n for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)), None)
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return _InnerCall(
        counts.pop() if len(counts) == 1 else None,
        frozenset(supplied),
        bool(returned) and all(v in calls or getattr(v, "id", None) in results for v in returned),
        ast.unparse(own.returns) if own and own.returns else None,
    )


def _gives(function: Function, test: Callable[[Function], bool]) -> bool:
    """Whether `test` holds for the function, or for one whose result it is seen to hand on."""
    if test(function):
        return True
    inner = _inside(function)
    if inner is None or is_async_to_sync(function) or not _gives(inner, test):
        return False
    is_wrapper = hasattr(function, "__wrapped__") and not inspect.ismethod(function)
    return (
        isinstance(function, partial) or not is_wrapper or _inner_call(function, inner).is_returned
    )


def is_async(function: Function) -> bool:
    """A sync wrapper may run the coroutine itself, so it counts only if it returns that."""
    return _gives(function, inspect.iscoroutinefunction)


def is_generator(function: Function) -> bool:
    tests = (inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(_gives(function, test) for test in tests)


def signature_of(function: Function) -> Signature:
    inner = _inside(function)
    if inner is None:
        return inspect.signature(function)
    if isinstance(function, partial):
        return inspect.signature(partial(stand_in(inner), *function.args, **function.keywords))
    if inspect.ismethod(function):
        return inspect.signature(partial(stand_in(inner), function.__self__))
    if getattr(function, "__signature__", None) is not getattr(inner, "__signature__", None):
        return inspect.signature(function)
    if not inspect.isfunction(function):
        return signature_of(inner)
    own = inspect.signature(function, follow_wrapped=False)
    return _merge(own, signature_of(inner), _inner_call(function, inner))


def _merge(own: Signature, inner: Signature, call: _InnerCall) -> Signature:
    """A wrapper's named parameters, and those that its `*args` and `**kwargs` stand for."""
    kinds = {parameter.kind for parameter in own.parameters.values()}
    has_args, has_kwargs = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
    if not has_args and not has_kwargs:
        return own
    merged = {n: p for n, p in own.parameters.items() if p.kind in (*POSITIONAL, p.KEYWORD_ONLY)}
    taken = sum(parameter.kind in POSITIONAL for parameter in merged.values())
    skipped = call.leading if call.leading is not None else taken if has_args else 0
    # After a wrapper's own named parameters, only `*args` can take more by position.
    by_position = has_args or not taken
    for index, (name, parameter) in enumerate(inner.parameters.items()):
        if name in merged or (parameter.kind in POSITIONAL and index < skipped):
            continue
        if name in call.supplied:
            by_position = False
        elif by_position or parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            merged[name] = parameter
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            merged[name] = parameter.replace(kind=Parameter.KEYWORD_ONLY)
    try:
        return Signature(sorted(merged.values(), key=lambda parameter: parameter.kind))
    except ValueError:  # the wrapper has a default where the function has none
        return inner


def _wrapper_result(function: Function) -> Any:
    """The annotation of the outermost wrapper that has one and may change the result."""
    for layer in layers(function):
        call = _inner_call(layer, _inside(layer))
        if call.result and not call.is_returned:
            with suppress(NameError, AttributeError, SyntaxError, TypeError):
                written = SimpleNamespace(__annotations__={"return": call.result})
                return get_type_hints(written, layer.__globals__, include_extras=True)["return"]
    return Any


def stand_in(function: Function) -> Function:
    """A function that `inspect` describes as `function` really behaves. It is never called."""
    if _inside(function) is None:
        return function

    def plain() -> None: ...

    async def coroutine() -> None: ...

    made: Function = coroutine if is_async(function) else plain
    vars(made).update(__signature__=signature_of(function), __wrapped__=innermost(function))
    if any(hasattr(layer, "__wrapped__") for layer in layers(function)):
        vars(made)["wrapper_result"] = partial(_wrapper_result, function)
    return made
