# The chart at its defaults. Written by 'make generate'; do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: holdfast
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: holdfast/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/instance: "holdfast"
      app.kubernetes.io/component: operator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}]
    - ports: [{port: 8080}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: holdfast
              app.kubernetes.io/instance: "holdfast"
        - namespaceSelector: {}
---
# Source: holdfast/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: holdfast-redis
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/instance: "holdfast"
      app.kubernetes.io/component: redis
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: holdfast
              app.kubernetes.io/instance: "holdfast"
              app.kubernetes.io/component: operator

---
# Source: holdfast/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/instance: "holdfast"
      app.kubernetes.io/component: operator

---
# Source: holdfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
---
# Source: holdfast/templates/state.yaml
apiVersion: v1
kind: Secret
metadata:
  name: holdfast-state
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
# Source: holdfast/templates/state.yaml
apiVersion: v1
kind: Secret
metadata:
  name: holdfast-redis
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
type: Opaque

---
# Source: holdfast/templates/state.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: holdfast-ledger
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
---
# Source: holdfast/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
  name: distributedlocks.holdfast.dev
spec:
  group: holdfast.dev
  names:
    kind: DistributedLock
    plural: distributedlocks
    shortNames:
    - dlock
    singular: distributedlock
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.holderIdentity
      name: Holder
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Held")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.mode
      name: Mode
      priority: 1
      type: string
    - jsonPath: .status.fencingToken
      name: Token
      priority: 1
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A lock that lets one pod at a time do a job. Its lease is kept
          in Redis.
        properties:
          spec:
            description: Who may hold the lock, and for how long.
            properties:
              eligibility:
                default: Ready
                description: 'Which pods Elect mode picks and renews: those that are
                  Ready, or those whose containers are Running, ready or not.'
                enum:
                - Ready
                - Running
                type: string
              holder:
                description: Holds the lock under this name while the resource exists.
                  Deleting the resource releases it. Immutable.
                maxLength: 253
                minLength: 1
                type: string
              key:
                description: The exact Redis key, to share the lock with other clusters
                  or clients. It must begin with a prefix that the administrator allows
                  for this namespace. Immutable.
                maxLength: 512
                minLength: 1
                type: string
              leaseDuration:
                default: 30s
                description: 'How long a grant lasts without a renewal, such as 30s
                  or 1m30s: at least 15s for elected pods, else 1s, and at most 1h.'
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration from 1s to 1h, such as 30s or 1m30s
                  rule: self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('1h')
              lockRef:
                description: Contends for the lock of this other DistributedLock in
                  the namespace. Immutable.
                maxLength: 63
                minLength: 1
                type: string
              maxHoldDuration:
                description: A grant ends this long after it began, so that a stuck
                  holder cannot keep the lock. Such as 1h; at least 1s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration of at least 1s, such as 10m or 24h
                  rule: self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$')
                    && duration(self) >= duration('1s')
              mode:
                default: Elect
                description: 'Elect: the operator picks a pod and writes the grant
                  into its annotation grant.holdfast.dev/NAME. Request: pods ask for
                  the lock, with `holdfast run` or over HTTPS. Immutable.'
                enum:
                - Elect
                - Request
                type: string
              permits:
                description: How many may hold the lock at once, from 1 to 100. Not
                  with holder, key or lockRef. Immutable.
                maximum: 100
                minimum: 1
                type: integer
              selector:
                description: The pods of this namespace that may hold the lock. Give
                  this or holder.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which a pod must meet.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-validations:
                    - message: write values with In and NotIn, and none with Exists
                        and DoesNotExist
                      rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values)
                        && size(e.values) > 0))
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have.
                    type: object
                type: object
              suspend:
                description: Stops new grants through this resource. A present holder
                  is renewed until it finishes.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: write either selector, for the pods that may hold the lock,
                or holder, to hold it under a name
              rule: has(self.selector) != has(self.holder)
            - message: mode Request needs a selector; remove mode or holder
              rule: '!has(self.holder) || self.mode == ''Elect'''
            - message: 'write a leaseDuration of at least 15s, since kubelets report
                every 10s; for a shorter one, write mode: Request'
              rule: '!has(self.selector) || self.mode != ''Elect'' || !(self.leaseDuration
                != '''' && self.leaseDuration.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$''))
                || duration(self.leaseDuration) >= duration(''15s'')'
            - message: 'an empty selector would elect any pod of the namespace; write
                selector: {matchLabels: {app: NAME}}'
              rule: '!has(self.selector) || self.mode != ''Elect'' || (has(self.selector.matchLabels)
                && size(self.selector.matchLabels) > 0) || (has(self.selector.matchExpressions)
                && size(self.selector.matchExpressions) > 0)'
            - message: write either key or lockRef, not both
              rule: '!has(self.key) || !has(self.lockRef)'
            - message: permits above 1 cannot go with key, lockRef or holder; remove
                one of them
              rule: (!has(self.permits) || self.permits == 1) || !(has(self.key) ||
                has(self.lockRef) || has(self.holder))
            - message: holder is immutable; delete the lock and create it again, or
                write the old value
              rule: '(has(self.holder) ? self.holder : '''') == (has(oldSelf.holder)
                ? oldSelf.holder : '''')'
            - message: mode is immutable; delete the lock and create it again, or
                write the old value
              rule: '(has(self.mode) ? self.mode : '''') == (has(oldSelf.mode) ? oldSelf.mode
                : '''')'
            - message: permits is immutable; delete the lock and create it again,
                or write the old value
              rule: '(has(self.permits) ? self.permits : 1) == (has(oldSelf.permits)
                ? oldSelf.permits : 1)'
            - message: lockRef is immutable; delete the lock and create it again,
                or write the old value
              rule: '(has(self.lockRef) ? self.lockRef : '''') == (has(oldSelf.lockRef)
                ? oldSelf.lockRef : '''')'
            - message: key is immutable; delete the lock and create it again, or write
                the old value
              rule: '(has(self.key) ? self.key : '''') == (has(oldSelf.key) ? oldSelf.key
                : '''')'
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw.
            properties:
              acquiredAt:
                description: When the grant began.
                format: date-time
                type: string
              conditions:
                description: 'Ready: the operator serves this lock, held or not. Held:
                  a holder of this resource has it.'
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed between True and False.
                      format: date-time
                      type: string
                    message:
                      description: The cause and what to do, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, for programs.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Ready or Held.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expiresAt:
                description: When the grant ends unless it is renewed; for an elected
                  pod, by its node's clock. Left out for short leases.
                format: date-time
                type: string
              fencingToken:
                description: Greater for each new grant. Have the store that the holder
                  writes to refuse a lower one.
                format: int64
                type: integer
              holderIdentity:
                description: 'The holder: a pod''s name, or spec.holder.'
                type: string
              holderUID:
                description: The holder's UID. A pod that reads the status acts only
                  if this is its own.
                type: string
              holders:
                description: 'With permits above 1: the holders, in place of the fields
                  for a single one.'
                items:
                  properties:
                    acquiredAt:
                      description: When the grant began.
                      format: date-time
                      type: string
                    expiresAt:
                      description: When the grant ends unless it is renewed; for an
                        elected pod, by its node's clock. Left out for short leases.
                      format: date-time
                      type: string
                    fencingToken:
                      description: Greater for each new grant. Have the store that
                        the holder writes to refuse a lower one.
                      format: int64
                      type: integer
                    holderIdentity:
                      description: 'The holder: a pod''s name, or spec.holder.'
                      type: string
                    holderUID:
                      description: The holder's UID. A pod that reads the status acts
                        only if this is its own.
                      type: string
                  type: object
                type: array
              nextGrantAt:
                description: 'While the lock waits for an expiry or for Redis to recover:
                  when that ends.'
                format: date-time
                type: string
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              transitions:
                description: How many grants the status has shown. A busy Request
                  lock has more.
                format: int64
                type: integer
              waiting:
                description: 'Elect: how many more pods could hold the lock. Request:
                  how many wait in its queue.'
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: DistributedLock
        type: object
        x-kubernetes-validations:
        - message: write a name of at most 63 characters, since it becomes part of
            a label
          rule: size(self.metadata.name) <= 63
        - message: write the name of another lock in lockRef, or remove it
          rule: '!has(self.spec.lockRef) || self.spec.lockRef != self.metadata.name'
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:locks
rules:
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch, patch]
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # RBAC cannot limit create to one name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-endpoint]
    verbs: [get, list, watch, patch, delete]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:cluster-id
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
# Source: holdfast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:holdfast:view
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch]
---
# Source: holdfast/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holdfast:holdfast:edit
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:locks
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:holdfast:locks"}
subjects:
  - {kind: ServiceAccount, name: holdfast, namespace: "holdfast"}
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:cluster-id
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "holdfast:holdfast:cluster-id"}
subjects:
  - {kind: ServiceAccount, name: holdfast, namespace: "holdfast"}

---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:heartbeats
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:state
  namespace: holdfast
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [holdfast]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [holdfast-state, holdfast-redis]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [holdfast-ledger]
    verbs: [get, update]
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "holdfast:holdfast:heartbeats"}
subjects:
  - {kind: ServiceAccount, name: holdfast, namespace: "holdfast"}
---
# Source: holdfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: holdfast
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/version: 0.1.0
  name: holdfast:holdfast:state
  namespace: holdfast
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "holdfast:holdfast:state"}
subjects:
  - {kind: ServiceAccount, name: holdfast, namespace: "holdfast"}
---
# Source: holdfast/templates/redis.yaml
apiVersion: v1
kind: Service
metadata:
  name: holdfast-redis
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/component: redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# Source: holdfast/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
spec:
  selector:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/component: operator
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: http, port: 8080, targetPort: http}

---
# Source: holdfast/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/instance: "holdfast"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/instance: "holdfast"
        app.kubernetes.io/component: operator
      annotations:
        checksum/connection: "439083f38956ba51ece90631552c6ea23c5c29570d3d5710e408e77e01ba7375"
    spec:
      serviceAccountName: holdfast
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: holdfast
              app.kubernetes.io/instance: "holdfast"
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "holdfast:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - --name=holdfast
            - --namespace=holdfast
            - --recovery-wait=30s
            - --redis-password-secret=holdfast-redis
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HOLDFAST_LOG
              value: info
            - name: HOLDFAST_REDIS_URL
              value: redis://holdfast-redis.holdfast.svc:6379
          ports:
            - {name: https, containerPort: 8443}
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

---
# Source: holdfast/templates/redis.yaml
# A StatefulSet never runs two at once; two would each grant the same lock.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast-redis
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  serviceName: holdfast-redis
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
      app.kubernetes.io/instance: "holdfast"
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: holdfast
        app.kubernetes.io/instance: "holdfast"
        app.kubernetes.io/component: redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: "redis:8-alpine"
          command:
            - sh
            - -ec
            # As a hash, the password needs no quoting whatever is in it.
            - |
              hash=$(printf %s "$(cat /etc/holdfast/password)" | sha256sum | cut -c1-64)
              exec redis-server - <<CONFIG
              user default on #$hash ~* &* +@all
              maxmemory 256mb
              maxmemory-policy noeviction
              save ""
              appendonly no
              CONFIG
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          # Also fails once the Secret holds another password, so that Redis restarts with it.
          livenessProbe:
            exec:
              command: [sh, -c, 'REDISCLI_AUTH=$(cat /etc/holdfast/password) redis-cli ping | grep -qx PONG']
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: password, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        # Naming the key holds the pod back until the operator has written it.
        - name: password
          secret:
            secretName: holdfast-redis
            items: [{key: password, path: password}]

---
# Source: holdfast/templates/state.yaml
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: holdfast
  namespace: "holdfast"
  labels:
    app.kubernetes.io/name: holdfast
    app.kubernetes.io/instance: "holdfast"
    app.kubernetes.io/version: "0.1.0"
