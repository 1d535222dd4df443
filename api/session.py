"""Run a model on kernels generated for it and for this CPU."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, cast

import onnx

from rewrite.backend.export.reopening import FolderOpening, is_folder
from rewrite.backend.runtime.binding import Binding
from rewrite.backend.runtime.opening import Opening
from rewrite.backend.runtime.runner import AS_IT_CAME, Dispatch, Runner
from rewrite.backend.runtime.session_options import (
    CPU,
    OnlyForOnnxRuntime,
    check_providers,
    has_adapter,
    threads_of,
)
from rewrite.engine.language.load import RuleSource
from rewrite.engine.ort import ort, session_module
from rewrite.engine.resources import reporting_memory
from rewrite.grammar.errors import RewriteError, did_you_mean

InferenceSession: Any = session_module().InferenceSession
Initializer = TypeVar("Initializer", bound=Callable[..., None])

_OWN_KEYWORDS = ("threads", "isa", "placement", "rules", "params", "functions")
_ITS_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


class _Unstated(int):
    """A default that `sess_options` may replace."""


_ONE = _Unstated(1)


def _with_its_name_for_the_model(initializer: Initializer) -> Initializer:
    @wraps(initializer)
    def renaming(self: Any, *given: Any, **named: Any) -> None:
        first = [named.pop("path_or_bytes")] if "path_or_bytes" in named else []
        initializer(self, *first, *given, **named)

    return cast(Initializer, renaming)


def _of_the_original(name: str) -> Any:
    """An attribute that the inherited methods need. It opens the model in ONNX Runtime."""
    return cached_property(lambda self: getattr(self._runner.original.opened(), name))


class Session(InferenceSession):  # type: ignore[misc]
    """A model that is ready to run. It is made and called as ONNX Runtime's session is.

    The built-in rules are applied, and with them any `rules`, which take `params` and `functions`
    as in `apply`. Without `threads`, `sess_options` say how many there are, or else there is one.
    `isa` names a target, such as "avx2" or "generic"; None takes the best that the CPU has.
    `placement="qualifying"` runs natively all that can be. Bad arguments raise `RewriteError`.

    `model` may be a folder that `rewrite compile` has written.

    Several threads may call one session at once.
    """

    _sess = _of_the_original("_sess")
    _input_meminfos = _of_the_original("_input_meminfos")
    _output_meminfos = _of_the_original("_output_meminfos")
    _input_epdevices = _of_the_original("_input_epdevices")
    _opening: Opening | None = None
    _opened: Runner | None = None
    _is_inherited = False  # every method is, since only ONNX Runtime can do as the caller asks

    @_with_its_name_for_the_model
    @reporting_memory()
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        threads: int = _ONE,
        isa: str | None = None,
        placement: str = "optimal",
        rules: Sequence[RuleSource] = (),
        params: Mapping[str, Any] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        **keywords: Any,
    ) -> None:
        for name in keywords.keys() - _ITS_KEYWORDS:  # ONNX Runtime takes any
            hint = did_you_mean(name, [*_OWN_KEYWORDS, "sess_options", "providers"])
            warnings.warn(f"the argument '{name}' is ignored{hint}", stacklevel=4)
        if sess_options is not None:
            asked = threads_of(sess_options)
            threads = asked if threads is _ONE else threads
        check_providers(providers, provider_options, sess_options)
        kind = FolderOpening if is_folder(model) else Opening
        opening = kind(model, threads, isa, placement, rules, params, functions)
        try:
            opening.heed(sess_options, keywords.get("disabled_optimizers") or ())
        except OnlyForOnnxRuntime as reason:
            if opening.rules:
                raise RewriteError(f"rules cannot be applied: {reason}") from None
            warnings.warn(f"the whole model runs in ONNX Runtime: {reason}", stacklevel=4)
            self._inherit(model, sess_options, keywords)
        else:
            self._open(opening)

    def _open(self, opening: Opening) -> None:
        self._opening, self._opened = opening, opening.runner()
        session_module().Session.__init__(self)
        del self._sess
        signature, source = self._opened.signature, opening.source
        inputs = signature.inputs.values()
        # The inherited getters return these, and some libraries read them.
        self._inputs_meta = [each.arg for each in inputs if each.default is None]
        self._overridable_initializers = [each.arg for each in inputs if each.default is not None]
        self._outputs_meta, self._model_meta = list(signature.outputs), signature.metadata
        self._providers = [CPU]
        self._provider_options: dict[str, dict[str, str]] = {CPU: {}}
        self._sess_options = opening.wishes.as_options()
        self._model_path = os.fspath(source) if isinstance(source, os.PathLike) else None
        self._model_bytes = source if isinstance(source, bytes) else None

    def _inherit(self, model: Any, sess_options: Any, keywords: Mapping[str, Any]) -> None:
        given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        try:
            super().__init__(given, sess_options, [CPU], **{**keywords, "enable_fallback": 0})
        except Exception as error:  # ONNX Runtime's errors share no other root
            raise RewriteError(f"ONNX Runtime cannot open the model: {error}") from error
        self._is_inherited = True

    @property
    def _runner(self) -> Runner:
        if self._opened is None:
            raise RewriteError("the session is closed")
        return self._opened

    def close(self) -> None:
        """Free the kernels, the weights and the working memory, once no run is using them."""
        self._opening = self._opened = self._model_bytes = None
        self._is_inherited = False
        self.__dict__.pop("_sess", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """How it was opened, and the attributes that a subclass or a caller has added."""
        if self._opening is None:
            raise TypeError("a Session that is closed, or runs in ONNX Runtime, cannot be pickled")
        derived = {*vars(Session), "_sess_options"}
        own = {name: value for name, value in vars(self).items() if name not in derived}
        return {**own, "_model_bytes": None, "_opening": self._opening}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        with reporting_memory():
            self._open(state["_opening"])

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all for None. They are new arrays."""
        runner = self._opened
        if runner is None or run_options is not None:
            if self._is_for_onnx_runtime(run_options):
                return list(super().run(output_names, input_feed, run_options))
            runner = self._runner
        try:
            return runner.run(output_names, input_feed)
        except Exception:
            with reporting_memory():  # not around the run, where it would cost time
                raise

    def _is_for_onnx_runtime(self, run_options: Any) -> bool:
        if self._is_inherited or not isinstance(run_options, ort.RunOptions):
            return self._is_inherited
        if run_options.terminate:
            raise RewriteError("the run is not started, since run_options.terminate is set")
        return bool(self._overridable_initializers) and has_adapter(run_options)

    def _takes_bindings(self) -> bool:
        """Python can wrap only tensors of numbers as OrtValues."""
        return not self._is_inherited and self._runner.signature.is_numeric

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        given = output_names, input_dict_ort_values, run_options
        if not self._takes_bindings():
            return list(super().run_with_ort_values(*given))
        return list(map(ort.OrtValue.ortvalue_from_numpy, self.run(*given)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls back with the outputs, `user_data`, and an error's text or ""."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> Any:
        return Binding(self._runner.signature) if self._takes_bindings() else super().io_binding()

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not isinstance(iobinding, Binding):
            super().run_with_iobinding(iobinding, run_options)
        elif iobinding.signature is not self._runner.signature:
            raise RewriteError("the binding belongs to another session")
        else:
            iobinding.fill(lambda names, feeds: self.run(names, feeds, run_options))

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """The model stays on the CPU. Any other provider gets a warning."""
        check_providers(providers, provider_options)

    def end_profiling(self) -> str:
        """The profile's file, or "" without `enable_profiling`."""
        return str(super().end_profiling()) if self._is_inherited else ""

    def get_profiling_start_time_ns(self) -> int:
        return int(super().get_profiling_start_time_ns()) if self._is_inherited else 0

    @property
    def dispatches(self) -> list[Dispatch]:
        """The steps of the last run, each with a `name` and a `device`: "native" or "host"."""
        return [AS_IT_CAME] if self._is_inherited else [s.dispatch for s in self._runner.steps]
