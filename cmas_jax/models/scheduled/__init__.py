"""The fast path of recurrent models: only live steps run, and weight gradients are formed in bulk."""
