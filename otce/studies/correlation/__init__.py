"""The CVPR 2021 study: how well each score follows the transfer accuracy."""
