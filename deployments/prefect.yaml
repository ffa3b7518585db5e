# In this folder:
#   prefect work-pool create ensembles --type process --base-job-template work-pool.json
#   prefect deploy --all
#   prefect worker start --pool ensembles
name: prefect-ensemble

# No pull step: runs start in this folder, where the studies and their results are.

definitions:
  work_pool: &ensembles
    name: ensembles

deployments:
  - name: boarding_school
    entrypoint: studies.py:boarding_school
    work_pool: *ensembles

  - name: boarding_school_calibration
    entrypoint: studies.py:boarding_school_calibration
    work_pool: *ensembles

  - name: boarding_school_sensitivity
    entrypoint: studies.py:boarding_school_sensitivity
    work_pool: *ensembles

  - name: boarding_school_posterior
    entrypoint: studies.py:boarding_school_posterior
    work_pool: *ensembles

  - name: network_sir
    entrypoint: studies.py:network_sir
    work_pool: *ensembles

  - name: diffusion
    entrypoint: studies.py:diffusion
    work_pool: *ensembles

  - name: nightly
    entrypoint: studies.py:nightly
    work_pool: *ensembles
    schedules:
      - cron: 0 2 * * *
        timezone: UTC

  - name: outlook
    entrypoint: studies.py:outlook
    work_pool: *ensembles
    triggers:
      - type: event
        expect: [prefect-ensemble.ensemble.finished]
        match:
          prefect.resource.id: prefect-ensemble.study.nightly
