# A preset is its datasets, of which the first is the source, and parts that are laid over the
# defaults in turn. Each block that a part names goes back to its defaults first.

presets:
  all-cifar-fs: {datasets: [cifar_fs], parts: [all]}
  all-cifar-fs-cross: {datasets: [cifar_fs, clipart], parts: [all, few-queries]}
  all-fc100: {datasets: [fc100], parts: [all]}
  fusion-cifar-fs: {datasets: [cifar_fs], parts: [fusion]}
  fusion-fc100: {datasets: [fc100], parts: [fusion]}
  all-classes: {datasets: [], parts: [all-classes]}  # the project keeps its own
  baselines-cifar-fs: {datasets: [cifar_fs], parts: [baselines]}
  baselines-fc100: {datasets: [fc100], parts: [baselines]}
  baselines-mini-imagenet: {datasets: [mini_imagenet], parts: [baselines, baselines-84]}
  resnet12-cifar-fs: {datasets: [cifar_fs], parts: [base-only, resnet12]}

  pmce-mini-imagenet: {datasets: [mini_imagenet], parts: [pmce, resnet12, resnet12-84]}
  pmce-tiered-imagenet: {datasets: [tiered_imagenet], parts: [pmce, resnet12, resnet12-84]}
  pmce-cifar-fs: {datasets: [cifar_fs], parts: [pmce, resnet12]}
  pmce-fc100: {datasets: [fc100], parts: [pmce, resnet12]}
  pmce-mini-imagenet-swin: {datasets: [mini_imagenet], parts: [pmce, swin]}
  pmce-tiered-imagenet-swin: {datasets: [tiered_imagenet], parts: [pmce, swin]}
  pmce-cifar-fs-swin: {datasets: [cifar_fs], parts: [pmce, swin]}
  pmce-fc100-swin: {datasets: [fc100], parts: [pmce, swin]}
  pmce-mini-imagenet-cross: {datasets: [mini_imagenet, cub_chen], parts: [pmce, resnet12, resnet12-84]}

  cose-cifar-fs: {datasets: [cifar_fs], parts: [cose]}
  cose-paper: {datasets: [cifar_fs], parts: [cose-paper]}
  cose-paper-fc100: {datasets: [fc100], parts: [cose-paper]}
  cose-paper-mini-imagenet: {datasets: [mini_imagenet], parts: [cose-paper, cose-84]}
  cose-paper-tiered-imagenet: {datasets: [tiered_imagenet], parts: [cose-paper, cose-84]}
  cose-paper-cub: {datasets: [cub_frn], parts: [cose-paper, cose-84]}
  cose-paper-aircraft: {datasets: [aircraft_fs], parts: [cose-paper, cose-84]}
  cose-paper-meta-inat: {datasets: [meta_inat], parts: [cose-paper, cose-84, no-val]}
  cose-paper-tiered-meta-inat: {datasets: [tiered_meta_inat], parts: [cose-paper, cose-84, no-val]}
  cose-paper-mini-imagenet-cross: {datasets: [mini_imagenet, places, cars, crop_disease, eurosat], parts: [cose-paper, cose-84]}
  cose-paper-tiered-imagenet-cross: {datasets: [tiered_imagenet, places, cars, crop_disease, eurosat], parts: [cose-paper, cose-84]}
  cose-paper-meta-inat-cross: {datasets: [meta_inat, places, cars, crop_disease, eurosat], parts: [cose-paper, cose-84, no-val]}
  cose-paper-tiered-meta-inat-cross: {datasets: [tiered_meta_inat, places, cars, crop_disease, eurosat], parts: [cose-paper, cose-84, no-val]}

# Where a dataset is not a benchmark of its own name, in data/ under that name.
datasets:
  clipart: {benchmark: null, max_per_class: {base: 1, val: 1, novel: 12}}
  cifar_fs: {path: data/cifar100}
  fc100: {path: data/cifar100}
  cub_chen: {path: data/cub}
  cub_frn: {path: data/cub}
  meta_inat: {path: data/inat}
  tiered_meta_inat: {path: data/inat}

# `about` is for the list of presets, and `max_per_class` goes to each dataset. `methods`
# replaces the built-in ones in the list.
parts:
  all:
    about: the default methods, on 50 pictures a class
    max_per_class: 50
    methods: [prototype, logistic, tim, bd_cspn, laplacian_shot, pt_map, zero_shot, tip_adapter, caption_match, pmce, fusion, cose, cose_distilled]
    episodes: &episodes {ways: [5], shots: [1, 5], queries: 15, count: 600}
    features: {}
    base_only: []
    text: {}
    caption: {}
    encode_names: {}
    encode_captions: {}
    features_augmented: {}
    bank: {}
    pmce: {name_match: 0.15}
    fusion: {}
    train_enhancer: {epochs: 50}
    train_cose: {steps: 300}
    distill_cose: {steps: 150}

  few-queries:
    episodes: {queries: 7}

  fusion:
    about: fusion and the baselines, without captions or training
    max_per_class: {base: 25, val: 25, novel: 100}
    methods: [prototype, logistic, tim, bd_cspn, laplacian_shot, pt_map, zero_shot, tip_adapter, fusion]
    episodes: {<<: *episodes, count: 2000}
    features: {}
    base_only: []
    text: {}
    encode_names: {}
    fusion: {}

  all-classes:
    about: fusion against gda, lora and others, with all classes at once
    methods: [logistic_clip, zero_shot, tip_adapter, tip_adapter_tuned, gda, lora, fusion]
    episodes: {ways: all, shots: [1, 2, 4], queries: all, count: 5}
    features: {}
    base_only: []
    encode_names: {}
    fusion: {}
    logistic_clip: {method: logistic, backbone: clip, c: 100.0}
    tip_adapter_tuned: {method: tip_adapter, alpha: 300.0, beta: 40.0}
    gda: {alpha: 0.03}
    lora: {blocks: 4, rank: 8, steps: 30, batch: 16, learning_rate: 0.001}

  baselines:
    about: seven baselines trained from pixels on Conv-4, and CoSe
    methods: [protonet, matching_net, relation_net, maml, baseline_plus, feat, frn, cose]
    episodes: {<<: *episodes, count: 2000}
    protonet: &train {train: {size: 32, steps: 8000}}
    matching_net: *train
    relation_net: {train: {size: 32, steps: 14000}}
    maml: {train: {size: 32, steps: 16000, order: 2}}
    baseline_plus: *train
    feat: *train
    frn: *train
    train_cose:  # as much compute as protonet
      steps: 2650
      validation: {rounds: 5, episodes: 200, way: 5, shots: [1, 5], queries: 5}

  baselines-84:
    protonet: &large {train: {size: 84}}
    matching_net: *large
    relation_net: *large
    maml: *large
    baseline_plus: *large
    feat: *large
    frn: *large
    train_cose: {size: 84}

  base-only:
    about: prototype, and fusion with class names only
    methods: [prototype, logistic, fusion]
    episodes: {<<: *episodes, count: 2000}
    features: {fusion: {model: artifacts/pretrain}}
    text: {}
    fusion: {views: [fusion]}

  pmce:
    about: PMCE as in its paper, with BLIP
    methods: [prototype, logistic, caption_match, pmce]
    episodes: *episodes
    text: {}
    caption: {model: Salesforce/blip-image-captioning-base, size: 384, prefix: ""}
    encode_names: {}
    encode_captions: {}
    features_augmented: {views: 2}
    bank: {}
    train_enhancer:
      epochs: 50
      validation: {rounds: 50, episodes: 600, way: 5, shots: [1, 5], queries: 15}
    pmce: {}

  resnet12:
    about: on a base-only ResNet-12
    features: &base_only {main: {model: artifacts/pretrain}}
    base_only: []
    pretrain: {}

  resnet12-84:
    pretrain: {size: 84, epochs: 100}

  swin:
    about: on a base-only Swin-T
    features: *base_only
    base_only: []
    pretrain: {architecture: swin_t, size: 224, epochs: 300, optimizer: adamw, learning_rate: 0.0005, weight_decay: 0.05}

  cose:
    about: CoSe with our settings, on a schedule for a CPU
    methods: &cose [cose, cose_distilled]
    episodes: *episodes
    train_cose:
      steps: 2500
      validation: {rounds: 3, episodes: 200, way: 5, shots: [1, 5], queries: 5}
    distill_cose: {steps: 500}

  cose-paper:
    about: CoSe as in its paper, with Eq. 8 as printed
    methods: *cose
    episodes: *episodes
    train_cose:
      size: 32
      colour: lab
      grouped: true
      attention: true
      generations: 5
      shortcut: false
      dropout: 0.5
      steps: 2000
      episodes: 4
      way: 5
      shots: [1]
      queries: 15
      learning_rate: 0.001
      schedule: halve
      weight_decay: 0.000001
      matrix_loss: literal
      lambda_colour: 0.1
      beta: 0.1
      lambda_prototype: 0.0
      lambda_classes: 0.0
      validation: {rounds: 10, episodes: 200, way: 5, shots: [1], queries: 15}
    distill_cose: {depth: 5, gamma: 0.0001, temperature: 4.0, steps: 2000}

  cose-84:
    train_cose: {size: 84}

  no-val:  # the benchmark has no validation classes, and novel ones must not stand in
    train_cose: {validation: {episodes: 0}}
