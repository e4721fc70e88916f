"""`InferenceSession`."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensmith.errors import CompileError, InputError, LoadError, RunError
from tensmith.ort import errors
from tensmith.ort.binding import IOBinding
from tensmith.ort.interface import ModelMetadata, NodeArg
from tensmith.ort.options import RunOptions, SessionOptions
from tensmith.ort.programs import Programs
from tensmith.ort.providers import Options, Providers, choose_device, options_of
from tensmith.ort.source import Source
from tensmith.ort.values import OrtValue


class InferenceSession:
    """An ONNX model, compiled through the compile cache. Any number of threads may run it.

    Subclasses and libraries read some of ONNX Runtime's private attributes, so those are here too.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Options | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        given = os.fspath(path_or_bytes)
        self._model_path = given if isinstance(given, str) else None
        self._model_bytes = given if isinstance(given, bytes) else None
        device = choose_device(providers, provider_options)
        self._sess_options = options = sess_options or SessionOptions()
        source = Source(Path(given) if isinstance(given, str) else given, options.edits)
        if options.data_folder:
            source.require_data_in(Path(options.data_folder))
        self.__source, self.__threads = source, max(options.intra_op_num_threads, 0) or None
        self.__open_on(device)
        if options.optimized_model_filepath:
            source.copy_to(options.optimized_model_filepath)
        self.__interface = interface = source.interface
        self._inputs_meta = list(interface.inputs)
        self._outputs_meta = list(interface.outputs)
        self._overridable_initializers = list(interface.defaults)
        self._model_meta = interface.metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Every output is computed, whichever are asked for."""
        return self.__run(output_names, input_feed, run_options)

    def __run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        keeps: bool = False,
    ) -> list[Any]:
        """A subclass's own `run` is not for the other ways to run."""
        feed = self.__interface.feed(input_feed)
        positions = self.__interface.positions_of(output_names) if output_names else None
        if run_options is not None and run_options.terminate:
            raise errors.Fail("Exiting due to terminate flag being set to true.")
        try:
            outputs = self.__programs.run(feed, keeps)
        except RunError as error:
            raise errors.InvalidArgument(error) from None
        except (CompileError, InputError, LoadError) as error:
            raise errors.Fail(error) from None
        return outputs if positions is None else [outputs[n] for n in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.__run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread gives `callback` the outputs, `user_data`, and the text of any error."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                outputs, failure = self.__run(output_names, feed, run_options), ""
            except errors.OrtError as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        self.__interface.feed(input_feed)
        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding.run_with(partial(self.__run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta._replace(
            custom_metadata_map={**self._model_meta.custom_metadata_map}
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Options | None = None,
    ) -> None:
        if (device := choose_device(providers, provider_options)) != self.__programs.device:
            self.__open_on(device)

    def enable_fallback(self) -> None:
        """A model that CUDA cannot load always goes to the CPU, and a failed run never does."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """No profile is written, so there is no path to give. See `tensmith profile`."""
        return ""

    def __open_on(self, device: str) -> None:
        try:
            self.__programs = Programs(self.__source, device, self.__threads)
        except (CompileError, LoadError) as error:
            raise errors.Fail(error) from None
        self._provider_options = options_of(device)
        self._providers = list(self._provider_options)
