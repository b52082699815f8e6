"""Converts SmolLM2's safetensors to an 8-bit GGUF file without torch. Usage: to_gguf.py REPO OUT"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

repo, out = sys.argv[1:]
config, tokenizer, tokenizer_config = (
    json.loads(Path(hf_hub_download(repo, name)).read_text())
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
)
heads, kv_heads, layers = config["num_attention_heads"], config["num_key_value_heads"], config["num_hidden_layers"]

writer = gguf.GGUFWriter(out, "llama")
writer.add_block_count(layers)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(kv_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
writer.add_quantization_version(gguf.GGML_QUANT_VERSION)

vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(vocabulary)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in vocabulary])
writer.add_token_merges(
    [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
)
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(tokenizer_config["chat_template"])

raw = Path(hf_hub_download(repo, "model.safetensors")).read_bytes()
(header_size,) = struct.unpack("<Q", raw[:8])
header = json.loads(raw[8 : 8 + header_size])
header.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for name, entry in header.items():
    assert entry["dtype"] == "BF16"
    start, end = entry["data_offsets"]
    halves = np.frombuffer(raw, "<u2", (end - start) // 2, 8 + header_size + start)
    tensor = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    # llama.cpp expects the rotary halves of each head interleaved.
    if count := (heads if "q_proj" in name else kv_heads if "k_proj" in name else 0):
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    # Not 16 bits: conda-forge's build converts those one number at a time.
    kind = gguf.GGMLQuantizationType.F32 if tensor.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(tensor, kind), raw_dtype=kind)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
