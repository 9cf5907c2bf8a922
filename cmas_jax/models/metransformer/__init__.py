"""METransformer (Wang et al., 2023): several expert tokens each write a report. See docs/metransformer.md.

Our choices, where the supplement is silent: the experts replace the ViT's class token, which takes part in frozen
layers only. Attention maps come from the last layer that the experts join. In bilinear attention, m_j is half as wide
as a head, and the heads share Wb, w and Wc. Dropout acts on the decoder's three branches. The experts' outputs are
averaged over views, and the Findings' experts are added to the image's.
"""
