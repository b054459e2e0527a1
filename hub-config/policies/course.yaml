# A class on time-sliced T4 cards, each split in four by the device plugin.
profiles:
  - slug: cpu
    display_name: Reading and exercises
    cpu: 0.5
    memory: 2Gi
  - slug: assignment
    display_name: Assignments, with a shared GPU
    description: Others use the same card, so keep your batches small.
    gpu: {model: T4, sharing: time-slicing}
    cpu: 1
    memory: 6Gi
    shm: 1Gi
    groups: [students, teachers]
  - slug: preparation
    display_name: A whole GPU, for teachers
    gpu: {sharing: none}
    groups: [teachers]

limits:
  # Nobody outside the course gets a GPU.
  default: {gpus: 0}
  groups:
    students: {gpus: 1/4}
    teachers: {gpus: 1}

# While someone waits, a server in which nothing has run for 10 minutes is paused, and keeps its variables.
idle:
  enforce: true

# To have the shares clear for each lesson, reserve them. Others can use them for the rest of the week.
# reservations:
#   - name: ml-course
#     groups: [students]
#     profile: assignment
#     count: 8
#     when: "Tue 10:00-12:00"
#     timezone: Europe/Berlin
#     until: 2030-03-31
#     skip: [2029-12-25]
