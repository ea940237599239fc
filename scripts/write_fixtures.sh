#!/usr/bin/env bash
# Writes one small file of each stored kind into a new folder of tests/compatibility/.
# Run it when a format version changes. Never replace a folder that has been released.
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
kept=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cat > tiny.toml <<'END'
captures = 2
[[group]]
workloads = ["qwen?b_inference*", "qwen?b_training_full*", "qwen?b_training_lora*"]
[[group]]
workloads = ["other_matmul_bf16", "other_cufft_c2c"]
END
tracecap simulate --campaign tiny.toml --rate 4000 -o probe
tracecap simulate --campaign tiny.toml --setup twin-h200-nvml --duration 30 -o nvml
for classifier in paper ensemble ensemble+rescue network; do
    tracecap train probe --classifier "$classifier" -o "probe-$classifier.model"
done
for classifier in paper ensemble network; do
    tracecap train nvml --classifier "$classifier" -o "nvml-$classifier.model"
done
cp "$(ls probe/qwen8b_training_full* | head -1)" probe.h5
cp "$(ls nvml/qwen8b_training_full* | head -1)" nvml.h5

printf 'time_s,power_w\n0,100\n0.9,250.5\n2.1,\n3,310\n4.2,305\n' > log.csv
tracecap import log.csv -o amended
LOGNAME=tracecap tracecap relabel amended --label inference --reason "a fixture"

serving=(--workload llama8b_inference --rate 4000)
tracecap simulate "${serving[@]}" --duration 10 --captures 10 -o enrolled
tracecap enroll enrolled -o serving.profile
tracecap keygen -o auditor
tracecap capture --setup twin-h200 "${serving[@]}" --duration 10 --seed 1 --device gpu-0 \
    --sign auditor.key -o recorded
tracecap declare recorded --operator "Example Compute" -o declaration.toml
tracecap audit declaration.toml recorded --profile serving.profile --rehearsal \
    --chain-key auditor.pub --key auditor.key -o bundle

for model in *.model; do
    tracecap classify "${model%%-*}.h5" --model "$model" --json > "$model.json"
done
for stored in probe.h5 nvml.h5 amended/*.h5 serving.profile; do
    tracecap info "$stored" --json > "$(basename "$stored").json"
done
cp -r ./*.model ./*.json ./*.h5 amended serving.profile auditor.pub recorded bundle "$kept"

python "$scripts/write_audit_fixtures.py" "$kept"
