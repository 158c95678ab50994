"""SmolLM2-135M-Instruct in each engine's formats. They are made once, and kept."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

from bench.zoo import CACHE, ROOT

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain in a few paragraphs why the sky is blue."
ANSWER_TOKENS = 100
# English that every Python has.
PROSE = topics["execmodel"] + topics["objects"] + topics["customization"]

_FOLDER = CACHE / "smollm2"


def _cached(name: str, write: Callable[[Path], object]) -> Path:
    """`write` may put more files beside the one that it is given."""
    if not (_FOLDER / name).exists():
        print(f"making {name}", file=sys.stderr, flush=True)
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=_FOLDER) as staging:
            write(Path(staging, name))
            for file in sorted(Path(staging).iterdir(), key=lambda f: f.name == name):
                file.replace(_FOLDER / file.name)
    return _FOLDER / name


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def _bits(weights: str) -> int:
    return int(weights.removeprefix("int"))


def onnx_file(weights: str = "f32") -> Path:
    """The example's export, or that with MatMulNBits from ONNX Runtime's quantiser."""
    script = ROOT / "examples/generate/export.py"
    exported = _cached("model.onnx", lambda path: output_of(sys.executable, script, path.parent))

    def quantise(path: Path) -> None:
        import onnxruntime
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        with TemporaryDirectory() as folder:
            # The tied head is a Transpose of the table, which must be folded to be quantised.
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = folded = f"{folder}/folded.onnx"
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "folded.data"
            )
            onnxruntime.InferenceSession(exported, options)
            quantiser = MatMulNBitsQuantizer(
                folded, _bits(weights), block_size=32, is_symmetric=True, accuracy_level=4
            )
        quantiser.process()
        quantiser.model.save_model_to_file(str(path), use_external_data_format=True)

    return exported if weights == "f32" else _cached(f"{weights}.onnx", quantise)


def tokens_of(text: str) -> list[int]:
    from tokenizers import Tokenizer

    return list(Tokenizer.from_file(str(onnx_file().with_name("tokenizer.json"))).encode(text).ids)


def _pytorch_model() -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)


def pytorch_answer() -> tuple[list[int], list[int]]:
    """The tokens of the question, and those that PyTorch then picks greedily."""

    def write(path: Path) -> None:
        from transformers import AutoTokenizer

        chat = [{"role": "user", "content": QUESTION}]
        inputs = AutoTokenizer.from_pretrained(REPOSITORY).apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        prompt = inputs["input_ids"][0].tolist()
        whole = _pytorch_model().generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)
        path.write_text(json.dumps([prompt, whole[0, len(prompt) :].tolist()]))

    prompt, answer = json.loads(_cached("answer.json", write).read_text())
    return prompt, answer


def _write_gguf(path: Path) -> None:
    import gguf

    model = _pytorch_model()
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokenizer = json.loads(onnx_file().with_name("tokenizer.json").read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["merges"]])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring elements, where transformers pairs a head's halves.
            halves = weights.unflatten(0, (-1, 2, config.head_dim // 2))
            weights = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(weights: str = "f32") -> Path:
    """Q8_0 and Q4_0 throughout have as many bits as Ingot's int8 and int4."""
    whole = _cached("f32.gguf", _write_gguf)
    if weights == "f32":
        return whole
    return _cached(
        f"{weights}.gguf",
        lambda path: output_of("llama-quantize", "--pure", whole, path, f"Q{_bits(weights)}_0"),
    )
