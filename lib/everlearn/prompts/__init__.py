"""The prompted ViT, the prompt pool and the basis of old queries."""
