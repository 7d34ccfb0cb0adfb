"""What a machine downloads or computes once: datasets, pretrained weights and features."""
