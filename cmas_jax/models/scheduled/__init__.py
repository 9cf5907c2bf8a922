"""The fast path of recurrent models on a CPU: only live steps run, and weight gradients are formed in bulk."""
