"""llama.cpp, through its C interface. `pip install gguf llama-cpp-python` builds it for this processor."""

import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from benchmarks.case import Array, Way
from benchmarks.decoder.session import timed_call

VERSION = llama_cpp.__version__
FORMS = {"f32": "ALL_F32", "bf16": "MOSTLY_BF16", "int8": "MOSTLY_Q8_0", "int4": "MOSTLY_Q4_0"}

_SILENCE = llama_cpp.llama_log_callback(lambda *_: None)
llama_cpp.llama_log_set(_SILENCE, None)
llama_cpp.llama_backend_init()


class Session:
    def __init__(self, file: Path, threads: int, flash_attention: bool = False) -> None:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 1024, threads, threads
        settings.flash_attn_type = int(flash_attention)
        model = llama_cpp.llama_model_load_from_file(bytes(file), llama_cpp.llama_model_default_params())
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def feed(self, tokens: Sequence[int]) -> Array:
        batch = llama_cpp.llama_batch_get_one(kept := (llama_cpp.llama_token * len(tokens))(*tokens), len(kept))
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), [self._words])


def ways(case: None, threads: int, file: Path, phase: str, tokens: list[int]) -> Iterator[Way]:
    for name, is_on in ("plain attention", False), ("flash attention", True):
        yield Way(name, timed_call(Session(file, threads, is_on), phase, tokens))


def write(decoder: Any, path: Path) -> None:
    """A model of the Llama family from `transformers`, in `f32` and without a tokenizer."""
    config, writer = decoder.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in decoder.named_parameters():
        array = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbouring channels, and not a head's two halves
            array = array.reshape(-1, 2, config.head_dim // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(original: Path, form: str, path: Path) -> None:
    """Every matrix takes the form, as ours do. Left to itself it would keep the last one wider, and be slower."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.pure = getattr(llama_cpp, f"LLAMA_FTYPE_{FORMS[form]}"), True
    if llama_cpp.llama_model_quantize(bytes(original), bytes(path), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp could not make {path}")
