# Runs before the commands of each `console` block.
exec >output.log 2>&1

# A release build of the runtime would take minutes, so a debug build stands in for it.
mkdir -p target
ln -sfn "$CARGO_TARGET_DIR/debug" target/release
cargo() {
  local words=()
  for word; do [[ $word == --release ]] || words+=("$word"); done
  "$CARGO" --quiet "${words[@]}"
}

# The tutorial sleeps so that its job is under way when a signal comes. On a busy machine, only the job's output can tell that.
sleep() {
  until grep -q "step 100" output.log; do
    kill -0 $! && command sleep 0.02 || return
  done
}

# tests/slurm has the real commands. Elsewhere, MPICH's launcher starts the script's processes.
if [[ -z ${SLURM_CONF-} ]]; then
  sbatch() { SLURM_CPUS_PER_TASK=2 bash "${@: -1}" >heat.log 2>&1; }
  srun() { "$CHECKOUT/tests/launch" hydra -n 4 "${@:2}"; }
  export -f srun
fi
