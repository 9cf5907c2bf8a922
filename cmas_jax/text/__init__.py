"""Sentences, tokens, the vocabulary and the abnormality labeller."""
