means: "- head.start=class_means"
views: means head.views=16 finetune.augment={stretch:1.3,zoom_in:1.7,colour:0.1,flip:true}
control: views finetune={steps:50,learning_rate:3e-4,schedule:cosine,batch_norm:frozen}
term: control entropy_weight=1 transport={source:features,relative:true,epsilon:0.1}
control_slow: control finetune.learning_rate=3e-5
slow_own_statistics: control_slow finetune.batch_norm=separate
slow_soft: control_slow head.sharpness=4 head.learning_rate=1e-3
slow_term: control_slow entropy_weight=1 transport={source:features,relative:true,epsilon:0.1}
slow_staged: >-
  control_slow finetune.steps=25 transport={source:features,relative:true,epsilon:0.1}
  stage={steps:25,learning_rate:3e-5,batch_norm:frozen} stage.augment={stretch:1.3,zoom_in:1.7,colour:0.1,flip:true}
shrunk: views head.shrinkage=0.3
coupled: shrunk head.coupled=true transport={relative:true,epsilon:0.02}
