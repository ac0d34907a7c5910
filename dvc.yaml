# The pipeline. Settings are in params.yaml; docs/pipeline.md describes each stage.
# Each stage depends on its own file in artifacts/plan, which holds its settings and the version of
# its code. A stage that no listed method needs only writes off.txt.

stages:
  plan:
    desc: Check params.yaml, and write each stage's settings.
    cmd: python -m stages.plan
    params: [params.yaml: ]
    deps: [pipeline/fewsight, stages, methods, models]
    outs: [artifacts/plan]

  prepare:
    foreach: ${datasets}
    do:
      cmd: python -m stages.prepare artifacts/prepare/${key}
      deps:
        - artifacts/plan/prepare/${key}.json
        - ${item.path}
        - pipeline/fewsight/data/benchmarks
      outs: ["artifacts/prepare/${key}"]

  check:
    desc: Stop before any model loads if the data is too small, or leaks.
    cmd: python -m stages.check artifacts/check
    deps: [artifacts/plan/check.json, artifacts/prepare]
    outs: [artifacts/check]

  episodes:
    matrix: {dataset: "${datasets}"}
    cmd: python -m stages.episodes artifacts/episodes/${item.dataset}
    deps:
      - artifacts/plan/episodes/${item.dataset}.json
      - artifacts/check
      - artifacts/prepare/${item.dataset}
    outs: ["artifacts/episodes/${item.dataset}"]

  pretrain:
    cmd: python -m stages.train artifacts/pretrain
    deps: [artifacts/plan/pretrain.json, artifacts/check, "artifacts/prepare/${source}"]
    outs: [artifacts/pretrain]

  features:
    matrix: {dataset: "${datasets}", backbone: "${features}"}
    cmd: python -m stages.features artifacts/features/${item.dataset}/${item.backbone}
    deps:
      - artifacts/plan/features/${item.dataset}/${item.backbone}.json
      - artifacts/check
      - artifacts/prepare/${item.dataset}/images
      - artifacts/pretrain
    outs: ["artifacts/features/${item.dataset}/${item.backbone}"]

  feature_maps:
    matrix: {dataset: "${datasets}", backbone: "${features}"}
    cmd: python -m stages.features artifacts/feature_maps/${item.dataset}/${item.backbone}
    deps:
      - artifacts/plan/feature_maps/${item.dataset}/${item.backbone}.json
      - artifacts/check
      - artifacts/prepare/${item.dataset}/images
      - artifacts/pretrain
    outs: ["artifacts/feature_maps/${item.dataset}/${item.backbone}"]

  features_augmented:
    matrix: {backbone: "${features}"}
    cmd: python -m stages.features artifacts/features_augmented/${item.backbone}
    deps:
      - artifacts/plan/features_augmented/${item.backbone}.json
      - artifacts/check
      - artifacts/prepare/${source}
      - artifacts/pretrain
    outs: ["artifacts/features_augmented/${item.backbone}"]

  caption:
    foreach: ${datasets}
    do:
      cmd: python -m stages.caption artifacts/caption/${key}
      deps:
        - artifacts/plan/caption/${key}.json
        - artifacts/check
        - artifacts/prepare/${key}/images
        - ${item.path}  # for a captions file
      outs: ["artifacts/caption/${key}"]

  encode_names:
    matrix: {dataset: "${datasets}"}
    cmd: python -m stages.encode_names artifacts/encode_names/${item.dataset}
    deps:
      - artifacts/plan/encode_names/${item.dataset}
      - artifacts/check
      - artifacts/prepare/${item.dataset}/classes.parquet
    outs: ["artifacts/encode_names/${item.dataset}"]

  encode_captions:
    matrix: {dataset: "${datasets}"}
    cmd: python -m stages.encode_captions artifacts/encode_captions/${item.dataset}
    deps:
      - artifacts/plan/encode_captions/${item.dataset}.json
      - artifacts/caption/${item.dataset}
    outs: ["artifacts/encode_captions/${item.dataset}"]

  bank:
    matrix: {backbone: "${features}"}
    cmd: python -m stages.train artifacts/bank/${item.backbone}
    deps:
      - artifacts/plan/bank/${item.backbone}.json
      - artifacts/prepare/${source}
      - artifacts/features/${source}/${item.backbone}
      - artifacts/encode_names/${source}/text
    outs: ["artifacts/bank/${item.backbone}"]

  train_enhancer:
    matrix: {backbone: "${features}"}
    cmd: python -m stages.train artifacts/train_enhancer/${item.backbone}
    deps:
      - artifacts/plan/train_enhancer/${item.backbone}.json
      - artifacts/prepare/${source}
      - artifacts/features/${source}/${item.backbone}
      - artifacts/features_augmented/${item.backbone}
      - artifacts/encode_names/${source}/text
      - artifacts/encode_captions/${source}
      - artifacts/bank/${item.backbone}
    outs: ["artifacts/train_enhancer/${item.backbone}"]

  train_cose:
    cmd: python -m stages.train artifacts/train_cose
    deps: [artifacts/plan/train_cose.json, artifacts/check, "artifacts/prepare/${source}"]
    outs: [artifacts/train_cose]

  distill_cose:
    cmd: python -m stages.train artifacts/distill_cose
    deps: [artifacts/plan/distill_cose.json, "artifacts/prepare/${source}", artifacts/train_cose]
    outs: [artifacts/distill_cose]

  train_manifests:
    desc: Hash just the inputs that each method's training reads.
    cmd: python -m stages.manifests train gradcam
    deps:
      - artifacts/plan/train
      - artifacts/plan/gradcam
      - artifacts/prepare
      - artifacts/pretrain
      - artifacts/features
      - artifacts/feature_maps
      - artifacts/features_augmented
      - artifacts/encode_names
      - artifacts/encode_captions
      - artifacts/bank
      - artifacts/train_enhancer
      - artifacts/train_cose
      - artifacts/distill_cose
    outs: [artifacts/manifests/train, artifacts/manifests/gradcam]

  train:
    matrix: {method: "${methods}"}
    cmd: python -m stages.train artifacts/train/${item.method}
    deps:
      - artifacts/plan/train/${item.method}.json
      - artifacts/manifests/train/${item.method}.json
    outs: ["artifacts/train/${item.method}"]

  gradcam:
    matrix: {dataset: "${datasets}"}
    cmd: python -m stages.gradcam artifacts/gradcam/${item.dataset}
    deps:
      - artifacts/plan/gradcam/${item.dataset}.json
      - artifacts/manifests/gradcam/${item.dataset}.json
    outs: ["artifacts/gradcam/${item.dataset}"]

  evaluate_manifests:
    desc: Hash just the inputs that each method's evaluation reads.
    cmd: python -m stages.manifests evaluate
    deps:
      - artifacts/plan/evaluate
      - artifacts/prepare
      - artifacts/pretrain
      - artifacts/features
      - artifacts/feature_maps
      - artifacts/features_augmented
      - artifacts/encode_names
      - artifacts/encode_captions
      - artifacts/bank
      - artifacts/train_enhancer
      - artifacts/train_cose
      - artifacts/distill_cose
      - artifacts/train
    outs: [artifacts/manifests/evaluate]

  evaluate:
    matrix: {dataset: "${datasets}", method: "${methods}"}
    cmd: python -m stages.evaluate artifacts/evaluate/${item.dataset}/${item.method}
    deps:
      - artifacts/plan/evaluate/${item.dataset}/${item.method}.json
      - artifacts/manifests/evaluate/${item.dataset}/${item.method}.json
      - artifacts/episodes/${item.dataset}
    outs: ["artifacts/evaluate/${item.dataset}/${item.method}"]

  report:
    cmd: python -m stages.report artifacts/report
    deps:
      - artifacts/plan/report.json
      - artifacts/manifests/evaluate  # and so the training curves
      - artifacts/evaluate
      - artifacts/caption
      - artifacts/gradcam
      - pipeline/fewsight/report/templates
    outs: [artifacts/report]
    metrics:
      - artifacts/metrics.json: {cache: false}

plots:
  - enhancer_losses:
      x: step
      y: {artifacts/train_enhancer/main/curve.json: [loss, cls, rec, con]}
  - enhancer_validation:
      x: step
      y: {artifacts/train_enhancer/main/curve.json: val_accuracy}
  - cose_loss:
      x: step
      y: {artifacts/train_cose/curve.json: loss, artifacts/distill_cose/curve.json: loss}
  - cose_validation:
      x: step
      y:
        artifacts/train_cose/curve.json: val_accuracy
        artifacts/distill_cose/curve.json: val_accuracy
