# Every setting of the pipeline. Edit, then run `dvc repro`: only what a change affects reruns.
# docs/params.md explains each one.

seed: 0  # of episodes and training

source: clipart  # methods learn from this dataset's base and validation classes
datasets:  # and are scored on the novel classes of each of these
  clipart:
    path: data/clipart  # class folders, split/class folders, or Parquet files
    benchmark: null  # such as cifar_fs, if this is a copy of one: docs/benchmarks.md
    max_per_class: 12  # null for all, or per split: {base: 25, val: 25, novel: 100}
    split_seed: 0  # splits the classes when nothing else does
    skip_damaged: false

# Built-in methods, files in methods/, and blocks below that name either: see docs/methods.md.
# Also built in: protonet, matching_net, relation_net, maml, baseline_plus, feat, frn, gda, lora.
methods: [prototype, logistic, tim, bd_cspn, laplacian_shot, pt_map, zero_shot, tip_adapter, caption_match, pmce, fusion, cose, cose_distilled]

episodes:
  ways: [5]  # `ways: all` and `queries: all` score every class at once: docs/all-classes.md
  shots: [1, 5]
  queries: 7  # per class
  count: 600
  imbalance: null  # a Dirichlet concentration, such as 2, for uneven queries

# Frozen models: a Hugging Face name, or a folder (under models/, so that DVC sees it change).

features:  # any number of transformers, timm or open_clip backbones, under names of your choice
  main:  # for PMCE and the baselines
    model: microsoft/swin-tiny-patch4-window7-224  # or artifacts/pretrain, to train one
    revision: d00d478bfaf1f417d34a1186673ad4b4be264c51  # with another `model`, this means main
    precision: auto  # or fp32, bf16, fp16, int8: docs/params.md
    crop: null  # the whole picture; 0.875 keeps the centre, as the papers do
    checkpoint: null  # what `model` is, if it is a ResNet-12 or Swin-T file: docs/backbones.md
  fusion:
    model: facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
    precision: auto
    crop: null
    tiles: 8  # a long picture is also seen in up to this many parts
  clip:  # for methods that compare pictures with class names
    model: hf-hub:timm/ViT-B-16-SigLIP2
    revision: eee10eff6dd8cabae2d7f379d4e8cfcd352030aa
    precision: auto
    crop: null
    tiles: 8
    layers: true  # keep statistics of the middle blocks too, which fusion reads

base_only: []  # backbones whose weights, you vouch, saw only the source's base classes

pretrain:  # runs only if a backbone's model is artifacts/pretrain
  architecture: resnet12  # or conv4, swin_t
  size: 32
  epochs: 200
  batch: 256
  optimizer: sgd  # or adamw
  learning_rate: 0.1
  weight_decay: 0.001
  jitter: 0.4  # of brightness, contrast and saturation
  mixup: 1.0  # the Beta distribution's parameter; 0 is off
  rotation: 0.5  # the weight of guessing a picture's rotation; 0 is off
  validation: {rounds: 10, episodes: 600, way: 5, shots: [1, 5], queries: 7}

text:  # any open_clip model, for captions and PMCE's names
  model: hf-hub:timm/vit_base_patch16_clip_224.openai
  revision: 977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d
  precision: auto

caption:
  model: Salesforce/blip-image-captioning-large  # any transformers captioner, or captions.csv in each dataset
  revision: 353689b859fcf0523410b1806dace5fb46ecdf41
  precision: auto
  size: 224  # BLIP only: the side at which it sees a picture; null is the model's own
  prompt: Describe this image briefly.  # chat models only, such as SmolVLM
  prefix: a photo of  # how every caption starts
  max_tokens: 30

encode_names:
  templates: ["a photo of a {}"]

encode_captions:
  tokens: false  # true: the enhancer attends to each token of a caption

# PMCE

features_augmented:
  views: 0  # flipped and colour-jittered views of each base picture, for training the enhancer

bank:
  tukey: true  # features pass through ReLU and a square root

train_enhancer:
  epochs: 200  # the paper's 50 are for 38,400 pictures
  batch: 128
  learning_rate: 0.0001
  heads: 4
  beta: 0.1  # the first scale of the residual
  lambda_rec: 1.0
  lambda_con: 1.0
  tau_c: 0.1
  validation: {rounds: 10, episodes: 200, way: 5, shots: [1, 5], queries: 7}

pmce:
  alpha: auto  # the support's weight against the prior; auto is K / (K + 2) for K shots
  k: 7  # base classes in a prior
  tau: 1.0
  cue: names  # what finds them: names, captions or visual
  classifier: logistic  # or euclidean, cosine
  prior: true
  enhance_support: true
  enhance_query: true
  name_match: 0.0  # our addition, which matches captions with class names; 0.15 is best

gradcam:
  images: 0  # novel pictures to draw Grad-CAM maps for; any at all load the backbone

# CoSe

train_cose:
  size: 32  # or 84
  colour: lab  # or rgb, hsv, hsl, yuv
  grouped: true  # each colour channel has its own convolutions
  attention: true
  generations: 2  # the paper's g; 0 leaves a prototype head, the control
  shortcut: true  # the patterns start as a prototype head and learn corrections
  dropout: 0.0
  steps: 50  # a quick start; the cose-cifar-fs preset trains for longer
  episodes: 1  # per step
  way: 16
  shots: [1, 2]  # steps alternate between these
  queries: 2
  learning_rate: 0.0005
  schedule: cosine  # or halve
  weight_decay: 0.000001
  matrix_loss: log  # or literal, for Eq. 8 as printed
  lambda_colour: 0.1  # the paper's lambda
  beta: 0.0
  lambda_prototype: 1.0  # of a prototype head on the encoder
  lambda_classes: 4.0  # of a classifier over all base classes
  validation: {rounds: 2, episodes: 40, way: 5, shots: [1, 5], queries: 5}

distill_cose:  # in all else the student trains as above
  depth: 2  # the paper's d
  gamma: 1.0
  temperature: 4.0
  steps: 25

cose: {}
cose_distilled: {}

# Our own method

fusion:
  views: [fusion, clip]  # names under `features`, or captions: docs/fusion.md
  names: true

# Baselines. To add one on a second backbone, list a name such as logistic_dino, with the block
# logistic_dino: {method: logistic, backbone: fusion}

prototype: {distance: cosine}  # or euclidean
logistic: {c: 1.0}
zero_shot: {}
caption_match: {}
tip_adapter: {alpha: 1.0, beta: 5.5}
tim: {steps: 50, learning_rate: 0.001, temperature: 15.0, cross_entropy: 0.1, conditional_entropy: 0.1}
bd_cspn: {temperature: 10.0}
laplacian_shot: {neighbours: 2, agreement: 0.7, steps: 20}
pt_map: {power: 0.5, centre: true, sharpness: 10.0, rate: 0.2, steps: 10}
