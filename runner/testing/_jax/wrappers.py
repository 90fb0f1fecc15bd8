"""Finds the jit that a call comes to, whatever it is wrapped in.

A jit that is traced inside another loses its donation, and sees every number as an array. So the
wrapper is called as its users call it, and JAX's dispatch is stopped where it would compile.
"""

import contextlib
import functools
import importlib
import os
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar
from unittest import mock

from ..._base.errors import UsageError
from .devices import import_jax

T = TypeVar("T")

__tracebackhide__ = True

_OTHER_WORK = "it does other work on arrays too"
_COMPILED_WHOLE = ("cond", "pallas_call", "scan", "while")


def with_trace(
    function: Any, args: Sequence[object], kwargs: Mapping[str, object], use: Callable[[Any], T]
) -> T:
    """`use` is given the program's trace, under any mesh or setting that a wrapper has made.

    A function that does nothing with arrays but call one jit is that jit. Any other is jitted.
    """
    # Not of the instance: a bound method or a proxy passes on the `trace` of what it wraps.
    if hasattr(type(function), "trace") and hasattr(type(function), "lower"):
        return use(function.trace(*args, **kwargs))
    dispatch = _Dispatch(use)
    dispatch.follow(function, args, kwargs)
    if dispatch.used and not dispatch.stopped_by:
        result: T = dispatch.used[0]
        return result
    for params in dispatch.jits:
        _refuse_to_lose(params, dispatch.stopped_by)
    traced, inlined = dispatch.trace_whole(function, args, kwargs)
    for params in (*inlined, *_dispatched_jits(traced.jaxpr)):
        _refuse_to_lose(params, dispatch.stopped_by or _OTHER_WORK)
    return use(traced)


def _dispatched_jits(jaxpr: Any) -> Iterator[Mapping[str, Any]]:
    """Those that a real call runs by themselves, as it does under a remat or a custom_jvp."""
    core = importlib.import_module("jax._src.core")
    for equation in jaxpr.eqns:
        if "donated_invars" in equation.params:
            yield equation.params
        elif equation.primitive.name not in _COMPILED_WHOLE:
            for inner in core.jaxprs_in_params(equation.params):
                yield from _dispatched_jits(inner)


class _Placeholder:
    """Passes for an array, as Equinox holds a ShapeDtypeStruct static. It has no values."""

    def __init__(self, described: Any, dispatch: "_Dispatch", is_result: bool = False) -> None:
        self.described, self.dispatch, self.is_result = described, dispatch, is_result

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return import_jax().Array

    def __getattr__(self, name: str) -> Any:
        is_known = name == "sharding" and not self.is_result  # XLA may choose a result's.
        if is_known or name in ("shape", "dtype", "ndim", "size", "weak_type"):
            return getattr(self.described, name)
        real = importlib.import_module("jax._src.array").ArrayImpl
        if not name.startswith("_") and hasattr(real, name):
            self.dispatch.note(f"it also uses an array's .{name}")
        raise AttributeError(f"{self} has no .{name}")

    def _refuse(self, *_: object) -> NoReturn:
        self.dispatch.note(_OTHER_WORK)
        raise TypeError(f"{self} has no values")

    __bool__ = __eq__ = __float__ = __int__ = __getitem__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<hlo-lit's placeholder for {self.described}>"

    def block_until_ready(self) -> "_Placeholder":
        return self

    copy_to_host_async = block_until_ready


class _Unfollowed(BaseException):
    """Passes through the wrapper's own handlers."""


class _Dispatch:
    """Stands in for JAX's, for one call. Nothing is compiled or run."""

    def __init__(self, use: Callable[[Any], object]) -> None:
        self.jits: list[Mapping[str, Any]] = []  # The parameters of those of the user's.
        self.used: list[Any] = []
        self.stopped_by = ""  # Why the call is more than that one jit.
        self._use, self._thread = use, threading.get_ident()
        self._pjit = importlib.import_module("jax._src.pjit")
        self._core = importlib.import_module("jax._src.core")
        self._is_inside = False
        self._call: Callable[[], Any] | None = None
        self._error: Exception | None = None

    def note(self, reason: str) -> None:
        """It counts even if the wrapper catches the error, as hasattr does."""
        self.stopped_by = self.stopped_by or reason

    def follow(self, function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        hooks = (
            (self._pjit, "_infer_params", self._infer),
            (self._pjit, "_run_python_pjit", self._run),
            (self._core.EvalTrace, "process_primitive", self._stop),
        )
        args, kwargs = list(args), dict(kwargs)
        while type(function) in (functools.partial, types.MethodType):
            if isinstance(function, functools.partial):
                args, kwargs = [*function.args, *args], function.keywords | kwargs
                function = function.func
            else:
                function, args = function.__func__, [function.__self__, *args]
        with contextlib.ExitStack() as stack:
            for owner, name, hook in hooks:
                stack.enter_context(mock.patch.object(owner, name, self._hooked(owner, name, hook)))
            typed = {_Placeholder: lambda each: self._core.shaped_abstractify(each.described)}
            stack.enter_context(mock.patch.dict(self._core.pytype_aval_mappings, typed))
            try:
                # On copies, as Flax writes a jit's results into its arguments.
                function, args, kwargs = _copied((function, args, kwargs), self._as_array, {})
                function(*args, **kwargs)
            except _Unfollowed:
                self.note(_OTHER_WORK)
            except Exception as error:
                # A plain function fails here at its first operation, and is then traced.
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                self.note(f"it cannot be followed without data ({cause})")
        if self._error:
            raise self._error

    def trace_whole(
        self, function: Any, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[Any, list[Mapping[str, Any]]]:
        """Also the parameters of the jits that JAX inlines as it traces, which leave no sign."""
        inlined, depth = [], 0

        def infer(real: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                result = real(*args, **kwargs)
            finally:
                depth -= 1
            inline = result[0].params["inline"]
            if depth == 1 and (inline is True or getattr(inline, "name", "") == "JAX_EARLY"):
                inlined.append(result[0].params)
            return result

        hook = self._hooked(self._pjit, "_infer_params", infer)
        with mock.patch.object(self._pjit, "_infer_params", hook):
            return import_jax().jit(function).trace(*args, **kwargs), inlined

    def _hooked(self, owner: object, name: str, hook: Callable[..., Any]) -> Callable[..., Any]:
        real = getattr(owner, name)

        def hooked(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside or threading.get_ident() != self._thread:
                return real(*args, **kwargs)
            return hook(real, *args, **kwargs)

        return hooked

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        """What fails in here is the jit's own fault, and would fail in a real call."""
        self._is_inside = True
        try:
            yield
        except Exception as error:
            self._error = error
            raise _Unfollowed from None
        finally:
            self._is_inside = False

    def _stop(self, *_: object) -> None:
        raise _Unfollowed

    def _infer(self, real: Any, function: Any, info: Any, args: Any, kwargs: Any) -> Any:
        is_jaxs = _is_jaxs(info.fun_sourceinfo)
        if not self._core.trace_state_clean() or (is_jaxs and not _has_settings(info)):
            raise _Unfollowed
        with self._inside():
            args = tuple(map(self._described, args))
            kwargs = {name: self._described(each) for name, each in kwargs.items()}
            jit = types.SimpleNamespace(_fun=function, _jit_info=info)
            self._call = functools.partial(self._pjit.jit_trace, jit, *args, **kwargs)
            if not self.jits:
                return real(function, info, args, kwargs)
        self.note("it calls a second jit")
        raise _Unfollowed

    def _run(self, _real: Any, inferred: Any, flat: Any, *_: object) -> tuple[object, ...]:
        jax = import_jax()
        assert self._call
        with self._inside():
            traced = self._call()
            self.jits.append(inferred.params)
            self.used.append(self._use(traced))
            results = [
                _Placeholder(e, self, is_result=True) for e in jax.tree.leaves(traced.out_info)
            ]
            tree = jax.tree.unflatten(inferred.out_tree, results)
        return tree, results, inferred.out_tree, flat, traced.jaxpr, None, None, []

    def _described(self, argument: object) -> object:
        """With what each placeholder stands for. One with none may be static, so is not rebuilt."""

        def describe(leaf: Any) -> Any:
            if type(leaf) is not _Placeholder:
                return leaf
            if leaf.is_result and leaf.dispatch is not self:
                raise UsageError(
                    "the function kept the results of an earlier lowering, which are no arrays and "
                    "have no shardings; make its state anew, or give the jit and its arguments"
                )
            return leaf.described

        tree = import_jax().tree
        has_any = any(type(each) is _Placeholder for each in tree.leaves(argument))
        return tree.map(describe, argument) if has_any else argument

    def _as_array(self, leaf: object) -> object:
        return _Placeholder(leaf, self) if type(leaf) is import_jax().ShapeDtypeStruct else leaf


def _copied(node: Any, convert: Callable[[object], object], seen: dict[int, Any]) -> Any:
    """Unlike jax.tree.map, this keeps a shared node, such as tied weights, as one."""
    if id(node) not in seen:
        children, structure = import_jax().tree.flatten(node, is_leaf=lambda each: each is not node)
        if len(children) == 1 and children[0] is node:
            copy = convert(node)
        else:
            copy = structure.unflatten([_copied(each, convert, seen) for each in children])
        seen[id(node)] = node, copy  # While the node lives, no other gets its id.
    return seen[id(node)][1]


def _is_jaxs(source: str | None) -> bool:
    """From "NAME at FILE:LINE". Operations such as jnp.sin are jits too, and so is a pmap."""
    folder = os.path.dirname(import_jax().__file__) + os.sep
    return f" at {folder}" in (source or "")


def _has_settings(info: Any) -> bool:
    placed = (*info.in_shardings_leaves, *info.out_shardings_leaves)
    laid_out = (*info.in_layouts_leaves, *info.out_layouts_leaves)
    donated = info.donate_argnums or info.donate_argnames
    return bool(donated or info.compiler_options_kvs or _any_given((*placed, *laid_out)))


def _any_given(settings: Sequence[object]) -> bool:
    unspecified = importlib.import_module("jax._src.sharding_impls").UNSPECIFIED
    return any(each is not None and each is not unspecified for each in settings)


def _refuse_to_lose(params: Mapping[str, Any], why: str) -> None:
    """Inside another jit, these settings mean something else or nothing."""
    source = params["jaxpr"].jaxpr.debug_info.func_src_info
    is_pmap = _is_jaxs(source) and f"{os.sep}pmap.py:" in source
    settings = {
        "donation": any(params["donated_invars"]),
        "shardings": is_pmap or _any_given((*params["in_shardings"], *params["out_shardings"])),
        "layouts": _any_given((*params["in_layouts"], *params["out_layouts"])),
        "compiler options": params["compiler_options_kvs"],
    }
    if lost := " and ".join(name for name, is_set in settings.items() if is_set):
        name = "a pmap" if is_pmap else f"the jit '{params['name']}'"
        raise UsageError(
            f"the function calls {name}, with its own {lost}, but {why}, so it may be several "
            "programs; give that jit and its arguments, or jax.jit(function) if you run it as one"
        )
