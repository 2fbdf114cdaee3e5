#!/usr/bin/env bash
# Submit work to SLURM as a job array, and a last job that runs even if tasks failed and lists what is missing.
#
#   ./slurm.sh scans TASKS BIDS_DIR OUT_DIR [options for adflow...] [-- options for sbatch...]
#       The participant level in TASKS shards, then the group level.
#
#   ./slurm.sh train DERIVATIVES MODEL_DIR --recipe RECIPE [options for adflow-model train...] [-- options for sbatch...]
#       A task for each trial, fold and network that is still to train, then a job that completes the model.
#
# Run it again, once its jobs have ended, to resume. Logs go to the current folder.
set -euo pipefail

usage() {
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    exit 2
}

refuse() {
    echo "$0: $1" >&2
    exit 2
}

# submit NAME SCRIPT ARGUMENTS...: prints the job's number. Arguments reach SCRIPT as they are, never as code.
submit() {
    local script=$'#!/usr/bin/env bash\nset -eu\n'$2 job
    job=$(sbatch --parsable --job-name="$1" "${resources[@]}" "${options[@]}" /dev/stdin "${@:3}" <<<"$script") || exit
    echo "${job%%;*}"
}

submit_array() {
    local options=(--array="1-$1" "${for_array[@]}")
    array=$(submit "${@:2}")
    echo "Submitted the array $array."
    for_last+=(--dependency="afterany:$array")
}

submit_last() {
    local options=("${for_last[@]}") job
    job=$(submit "$@")
    echo "Submitted the last job, $job. Its log lists what is missing."
}

program() {
    command -v "$1" || refuse "$1 is not on PATH. Activate its environment first."
}

# shellcheck disable=SC2016 # The jobs' scripts are expanded when they run.
scans() {
    [[ $# -ge 3 && $1 =~ ^[1-9][0-9]*$ ]] || usage
    local tasks=$1 bids=$2 out=$3 resources=(--cpus-per-task=2 ${default_memory:+--mem=8G} --time=4:00:00) adflow level
    shift 3
    adflow=$(program adflow)
    for level in participant group; do
        "$adflow" "$bids" "$out" "$level" "$@" --dry-run >/dev/null # A mistake shows now, and not after queueing.
    done
    submit_array "$tasks" adflow 'exec "${@:2}" --shard "$SLURM_ARRAY_TASK_ID/$1"' \
        "$tasks" "$adflow" "$bids" "$out" participant "$@"
    submit_last adflow-group 'exec "$@"' "$adflow" "$bids" "$out" group "$@"
}

# shellcheck disable=SC2016
train() {
    (($# >= 3)) || usage
    local resources=(--cpus-per-task=4 ${default_memory:+--mem=16G} --time=24:00:00) model plan parts option
    for option; do
        if [[ $option =~ ^--(trial|fold|network|dry.run)(=|$) ]]; then
            refuse "leave out $option: the script divides the whole study."
        fi
    done
    model=$(program adflow-model)
    plan=$("$model" train "$@" --dry-run)
    if parts=$(grep -e '^--trial' <<<"$plan"); then
        # With the user's own --array there may be more tasks than parts. Those have nothing to do.
        submit_array "$(grep -c '' <<<"$parts")" adflow-train \
            'part=$(sed -n "${SLURM_ARRAY_TASK_ID}p" <<<"$1"); [[ -z $part ]] || exec "${@:2}" $part' \
            "$parts" "$model" train "$@"
    fi
    submit_last adflow-model 'plan=$("$@" --dry-run); echo "$plan"; [[ $plan != *--trial* ]] || exit 3; exec "$@"' \
        "$model" train "$@"
}

logs=${PWD//%/%%} # SLURM reads % as a pattern, and cannot have both patterns and a backslash.
[[ $logs != *\\* ]] || refuse "SLURM cannot write logs here, as the folder's path has a backslash."
default_memory=yes arguments=() for_array=(--output="$logs/%x-%A_%a.log") for_last=(--output="$logs/%x-%j.log")
while (($#)) && [[ $1 != -- ]]; do
    arguments+=("$1")
    shift
done
for option in "${@:2}"; do
    [[ $option != --mem* ]] || default_memory= # sbatch refuses --mem beside --mem-per-cpu.
    case $option in
    -a* | --array) refuse "write $option as --array=..." ;;
    --array=*) for_array+=("$option") ;;
    -W | --wait) for_last+=("$option") ;;
    *) for_array+=("$option") for_last+=("$option") ;;
    esac
done
case ${arguments[0]:-} in
scans | train) "${arguments[@]}" ;;
*) usage ;;
esac
