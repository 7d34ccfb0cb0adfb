"""The names of the files of a kept or exported model."""

CARD = "model.json"
TENSORS = "model.safetensors"
BUFFER = "buffer.parquet"
PROGRAM = "model.pt2"
PRETRAINED = "pretrained"
AUDIT = "audit.parquet"
SUSPECTS = "suspects.parquet"
