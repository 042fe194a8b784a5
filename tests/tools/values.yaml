# The chart's values on the test cluster. Holdfast keeps off the workers, which tests power off.
image:
  repository: localhost/holdfast
  tag: dev
  pullPolicy: Never
nodeSelector:
  holdfast.test/role: system
redis:
  image: localhost/redis:dev
  nodeSelector:
    holdfast.test/role: system
allowedKeys:
  "*": [shared/]
trustNewRedis: true
