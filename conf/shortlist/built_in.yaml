# The models that evaluate.py searches when it is given no sources. docs/choosing.md explains each key.
# The leads are from benchmarks.choosing, and a model without one is unmeasured.
mobilenetv3_small: {model: mobilenetv3_small_100.lamb_in1k, pretraining: supervised, lead: -6.1}
mobilenetv3_large: {model: mobilenetv3_large_100.miil_in21k, pretraining: supervised}
efficientnet_b0: {model: efficientnet_b0.ra_in1k, pretraining: supervised, lead: -1.3}
resnet18: {model: resnet18.tv_in1k, pretraining: supervised, lead: -4.1}
resnet50: {model: resnet50.tv_in1k, pretraining: supervised, lead: -1.5}
convnext_atto: {model: convnext_atto.d2_in1k, pretraining: supervised, lead: -2.9}
convnext_nano: {model: convnext_nano.in12k, pretraining: supervised}
convnext_tiny: {model: convnext_tiny.fb_in22k, pretraining: supervised, lead: 5.6}
tiny_vit: {model: tiny_vit_5m_224.dist_in22k, pretraining: supervised}
vit_tiny: {model: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretraining: supervised, lead: -7.0}
vit_small: {model: vit_small_patch16_224.augreg_in21k, pretraining: supervised, lead: 1.4}
swin_tiny: {model: swin_tiny_patch4_window7_224.ms_in22k, pretraining: supervised}

convnextv2_tiny: {model: convnextv2_tiny.fcmae_ft_in22k_in1k, pretraining: self-supervised}
dino_small: {model: vit_small_patch16_224.dino, pretraining: self-supervised, lead: 4.4}
dinov2_small: {model: vit_small_patch14_dinov2.lvd142m, pretraining: self-supervised, image_size: 224, lead: 4.3}
dinov2_base: {model: vit_base_patch14_dinov2.lvd142m, pretraining: self-supervised, image_size: 224, heavy: true, lead: 7.2}
dinov3_small: {model: vit_small_patch16_dinov3.lvd1689m, pretraining: self-supervised}

clip_base32: {model: vit_base_patch32_clip_224.laion2b, pretraining: image-text}
clip_base16: {model: vit_base_patch16_clip_224.openai, pretraining: image-text, heavy: true}
siglip2_base: {model: vit_base_patch16_siglip_224.v2_webli, pretraining: image-text, heavy: true}
