"""A run as a model to hand to others, without what names its patients."""
