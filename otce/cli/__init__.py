"""The commands: the only place that composes Hydra's configs.

They import lazily whatever needs torch, so that `--help` and a config error need not wait for it.
"""
