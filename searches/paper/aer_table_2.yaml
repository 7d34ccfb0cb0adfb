# AER, Table 2: skeletons and web images. Its row SGD is finetune.
# The text gives no buffer size, batch size or image size, nor NTU's tasks and kind of noise, nor WebVision's classes.
# The tuned learning rates are not published, so each method keeps its default.
name: aer_table_2
settings:
  epochs: 30
  buffer_size: 500
cases:
  # Fetch it by hand and add data: FOLDER to the first of its cases, or remove them.
  - &ntu {dataset: ntu60, tasks: 6, backbone: efficientgcn_b0, noise: symmetric, noise_rate: 0.2, method: joint}
  - {<<: *ntu, method: finetune}
  - {<<: *ntu, method: er}
  - {<<: *ntu, method: er, consolidation: coteaching}
  - {<<: *ntu, method: er, consolidation: dividemix}
  - {<<: *ntu, method: gdumb}
  - {<<: *ntu, method: gdumb, consolidation: coteaching}
  - {<<: *ntu, method: gdumb, consolidation: dividemix}
  - {<<: *ntu, method: puridiver}
  - {<<: *ntu, method: puridiver_me}
  - {<<: *ntu, method: idividemix}
  - {<<: *ntu, method: earl}
  - {<<: *ntu, method: earl, consolidation: fit}
  - {<<: *ntu, method: earl, consolidation: mixmatch}
  - {<<: *ntu, noise_rate: 0.4, method: joint}
  - {<<: *ntu, noise_rate: 0.4, method: finetune}
  - {<<: *ntu, noise_rate: 0.4, method: er}
  - {<<: *ntu, noise_rate: 0.4, method: er, consolidation: coteaching}
  - {<<: *ntu, noise_rate: 0.4, method: er, consolidation: dividemix}
  - {<<: *ntu, noise_rate: 0.4, method: gdumb}
  - {<<: *ntu, noise_rate: 0.4, method: gdumb, consolidation: coteaching}
  - {<<: *ntu, noise_rate: 0.4, method: gdumb, consolidation: dividemix}
  - {<<: *ntu, noise_rate: 0.4, method: puridiver}
  - {<<: *ntu, noise_rate: 0.4, method: puridiver_me}
  - {<<: *ntu, noise_rate: 0.4, method: idividemix}
  - {<<: *ntu, noise_rate: 0.4, method: earl}
  - {<<: *ntu, noise_rate: 0.4, method: earl, consolidation: fit}
  - {<<: *ntu, noise_rate: 0.4, method: earl, consolidation: mixmatch}
  - &webvision {dataset: webvision, tasks: 5, backbone: resnet34, method: joint}
  - {<<: *webvision, method: finetune}
  - {<<: *webvision, method: er}
  - {<<: *webvision, method: er, consolidation: coteaching}
  - {<<: *webvision, method: er, consolidation: dividemix}
  - {<<: *webvision, method: gdumb}
  - {<<: *webvision, method: gdumb, consolidation: coteaching}
  - {<<: *webvision, method: gdumb, consolidation: dividemix}
  - {<<: *webvision, method: puridiver}
  - {<<: *webvision, method: puridiver_me}
  - {<<: *webvision, method: idividemix}
  - {<<: *webvision, method: earl}
  - {<<: *webvision, method: earl, consolidation: fit}
  - {<<: *webvision, method: earl, consolidation: mixmatch}
grid:
  seed: [0, 1, 2, 3, 4]
