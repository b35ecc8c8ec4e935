plain: "- finetune.steps=300 finetune.learning_rate=1e-4"
base: >-
  - head.start=class_means head.views=8 finetune.steps=300 finetune.learning_rate=1e-3 finetune.schedule=cosine
  finetune.augment={rotation:15,shear:0.2,stretch:1.3,zoom_in:1.2,zoom_out:1.2,shift:0.1}
base_warp: base finetune.augment.warp=0.04
base_fast: base finetune.learning_rate=3e-3
added: base entropy_weight=1 transport={source:features,relative:true,epsilon:0.1}
added_sharp: added transport.epsilon=0.02
control: base_warp finetune.learning_rate=3e-3
term: control entropy_weight=1 transport={source:features,relative:true,epsilon:0.1}
term_images: term transport={source:images,source_batch_size:50}
term_heavy: term entropy_weight=5
control_warp: control finetune.augment.warp=0.07
control_soft: control head.sharpness=3
plain_longer: plain finetune.steps=350
published: plain stage.epochs=1 transport.epsilon=0.1
stage: plain_longer finetune.steps=300 stage.steps=50 transport.epsilon=0.1
stage_epsilon_10: stage transport.epsilon=10
stage_relative: stage transport={relative:true,epsilon:0.1}
stage_annealed: stage transport={relative:true,epsilon:0.3,final_epsilon:0.02}
stage_fast: stage_relative stage.learning_rate=1e-3
stage_cached: stage_fast transport.source=features
stage_views: stage_fast stage.augment={rotation:15,shear:0.2,stretch:1.3,zoom_in:1.2,zoom_out:1.2,shift:0.1,warp:0.04}
plain_fast: plain_longer finetune.learning_rate=1e-3
control_longer: control finetune.steps=400
staged_control: >-
  control_longer finetune.steps=300 stage={steps:100,learning_rate:1e-3} transport={relative:true,epsilon:0.1,source_batch_size:100}
  stage.augment={rotation:15,shear:0.2,stretch:1.3,zoom_in:1.2,zoom_out:1.2,shift:0.1,warp:0.04}
coupled: control head.shrinkage=0.3 head.coupled=true transport={relative:true,epsilon:0.05}
control_frozen: control finetune.batch_norm=frozen
control_slow: control finetune.learning_rate=1e-3
stage_joint: stage_relative stage.batch_norm=joint
stage_frozen: stage_relative stage.batch_norm=frozen
