"""All training: sources, heads, finetuning, the OTCE stage, meta-learners and segmenters."""
