# Deploys to a work pool what `panopose serve` serves. See docs/service.md.
name: panopose

# The pool's workers have PanoPose installed, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: panopose
    job_variables:
      working_dir: "{{ $PWD }}"  # by default a worker runs in a temporary folder, and would delete `runs` with it

deployments:
  - name: pano
    entrypoint: panopose_flows.flows.preprocess
    parameters: {kind: pano}
    work_pool: *pool
  - name: kitti
    entrypoint: panopose_flows.flows.preprocess
    parameters: {kind: kitti}
    work_pool: *pool
  - name: pano
    entrypoint: panopose_flows.flows.train
    parameters: {kind: pano}
    work_pool: *pool
  - name: kitti
    entrypoint: panopose_flows.flows.train
    parameters: {kind: kitti}
    work_pool: *pool
  - name: pano
    entrypoint: panopose_flows.track.flow.track
    work_pool: *pool
  - name: study
    entrypoint: panopose_flows.flows.ablate
    work_pool: *pool
  - name: metrics
    entrypoint: panopose_flows.flows.aggregate
    work_pool: *pool
  - name: nightly
    entrypoint: panopose_flows.nightly.flow.nightly
    concurrency_limit: 1
    schedules:
      - cron: 0 2 * * *
        slug: nightly
    work_pool: *pool
