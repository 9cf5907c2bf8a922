"""METransformer (Wang et al., 2023): several expert tokens each write a report. See docs/metransformer.md."""
