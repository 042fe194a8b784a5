apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A lock that lets one pod at a time do a job. Its lease is kept in Redis.
        properties:
          spec:
            description: Who may hold the lock, and for how long.
            properties:
              eligibility:
                default: Ready
                description: 'Which pods Elect mode picks and renews: those that are Ready, or those whose containers are Running, ready or not.'
                enum:
                - Ready
                - Running
                type: string
              holder:
                description: Holds the lock under this name while the resource exists. Deleting the resource releases it. Immutable.
                maxLength: 253
                minLength: 1
                type: string
              key:
                description: The exact Redis key, to share the lock with other clusters or clients. It must begin with a prefix that the administrator allows for this namespace. Immutable.
                maxLength: 512
                minLength: 1
                type: string
              leaseDuration:
                default: 30s
                description: 'How long a grant lasts without a renewal, such as 30s or 1m30s: at least 15s for elected pods, else 1s, and at most 1h.'
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - rule: self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$') && duration(self) >= duration('1s') && duration(self) <= duration('1h')
                  message: write a duration from 1s to 1h, such as 30s or 1m30s
              lockRef:
                description: Contends for the lock of this other DistributedLock in the namespace. Immutable.
                maxLength: 63
                minLength: 1
                type: string
              maxHoldDuration:
                description: A grant ends this long after it began, so that a stuck holder cannot keep the lock. Such as 1h; at least 1s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - rule: self != '' && self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$') && duration(self) >= duration('1s')
                  message: write a duration of at least 1s, such as 10m or 24h
              mode:
                default: Elect
                description: 'Elect: the operator picks a pod and writes the grant into its annotation grant.holdfast.dev/NAME. Request: pods ask for the lock, with `holdfast run` or over HTTPS. Immutable.'
                enum:
                - Elect
                - Request
                type: string
              permits:
                description: How many may hold the lock at once, from 1 to 100. Not with holder, key or lockRef. Immutable.
                maximum: 100.0
                minimum: 1.0
                type: integer
              selector:
                description: The pods of this namespace that may hold the lock. Give this or holder.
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
                    - rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values) > 0))
                      message: write values with In and NotIn, and none with Exists and DoesNotExist
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have.
                    type: object
                type: object
              suspend:
                description: Stops new grants through this resource. A present holder is renewed until it finishes.
                type: boolean
            type: object
            x-kubernetes-validations:
            - rule: has(self.selector) != has(self.holder)
              message: write either selector, for the pods that may hold the lock, or holder, to hold it under a name
            - rule: '!has(self.holder) || self.mode == ''Elect'''
              message: mode Request needs a selector; remove mode or holder
            - rule: '!has(self.selector) || self.mode != ''Elect'' || !(self.leaseDuration != '''' && self.leaseDuration.matches(''^([0-9]{1,6}h)?([0-9]{1,6}m)?(([0-9]{1,9}s)?([0-9]{1,9}ms)?|[0-9]{1,9}[.][0-9]{1,3}s)$|^[0-9]{1,6}[.][0-9]{1,3}[hm]$'')) || duration(self.leaseDuration) >= duration(''15s'')'
              message: 'write a leaseDuration of at least 15s, since kubelets report every 10s; for a shorter one, write mode: Request'
            - rule: '!has(self.selector) || self.mode != ''Elect'' || (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) || (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)'
              message: 'an empty selector would elect any pod of the namespace; write selector: {matchLabels: {app: NAME}}'
            - rule: '!has(self.key) || !has(self.lockRef)'
              message: write either key or lockRef, not both
            - rule: (!has(self.permits) || self.permits == 1) || !(has(self.key) || has(self.lockRef) || has(self.holder))
              message: permits above 1 cannot go with key, lockRef or holder; remove one of them
            - rule: '(has(self.holder) ? self.holder : '''') == (has(oldSelf.holder) ? oldSelf.holder : '''')'
              message: holder is immutable; delete the lock and create it again, or write the old value
            - rule: '(has(self.mode) ? self.mode : '''') == (has(oldSelf.mode) ? oldSelf.mode : '''')'
              message: mode is immutable; delete the lock and create it again, or write the old value
            - rule: '(has(self.permits) ? self.permits : 1) == (has(oldSelf.permits) ? oldSelf.permits : 1)'
              message: permits is immutable; delete the lock and create it again, or write the old value
            - rule: '(has(self.lockRef) ? self.lockRef : '''') == (has(oldSelf.lockRef) ? oldSelf.lockRef : '''')'
              message: lockRef is immutable; delete the lock and create it again, or write the old value
            - rule: '(has(self.key) ? self.key : '''') == (has(oldSelf.key) ? oldSelf.key : '''')'
              message: key is immutable; delete the lock and create it again, or write the old value
          status:
            description: What the operator last saw.
            properties:
              acquiredAt:
                description: When the grant began.
                format: date-time
                type: string
              conditions:
                description: 'Ready: the operator serves this lock, held or not. Held: a holder of this resource has it.'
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
                description: When the grant ends unless it is renewed; for an elected pod, by its node's clock. Left out for short leases.
                format: date-time
                type: string
              fencingToken:
                description: Greater for each new grant. Have the store that the holder writes to refuse a lower one.
                format: int64
                type: integer
              holderIdentity:
                description: 'The holder: a pod''s name, or spec.holder.'
                type: string
              holderUID:
                description: The holder's UID. A pod that reads the status acts only if this is its own.
                type: string
              holders:
                description: 'With permits above 1: the holders, in place of the fields for a single one.'
                items:
                  properties:
                    acquiredAt:
                      description: When the grant began.
                      format: date-time
                      type: string
                    expiresAt:
                      description: When the grant ends unless it is renewed; for an elected pod, by its node's clock. Left out for short leases.
                      format: date-time
                      type: string
                    fencingToken:
                      description: Greater for each new grant. Have the store that the holder writes to refuse a lower one.
                      format: int64
                      type: integer
                    holderIdentity:
                      description: 'The holder: a pod''s name, or spec.holder.'
                      type: string
                    holderUID:
                      description: The holder's UID. A pod that reads the status acts only if this is its own.
                      type: string
                  type: object
                type: array
              nextGrantAt:
                description: 'While the lock waits for an expiry or for Redis to recover: when that ends.'
                format: date-time
                type: string
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              transitions:
                description: How many grants the status has shown. A busy Request lock has more.
                format: int64
                type: integer
              waiting:
                description: 'Elect: how many more pods could hold the lock. Request: how many wait in its queue.'
                format: int64
                type: integer
            type: object
            default:
              observedGeneration: -1
        required:
        - spec
        title: DistributedLock
        type: object
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: write a name of at most 63 characters, since it becomes part of a label
        - rule: '!has(self.spec.lockRef) || self.spec.lockRef != self.metadata.name'
          message: write the name of another lock in lockRef, or remove it
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Holder
      type: string
      jsonPath: .status.holderIdentity
    - name: Expires
      type: string
      jsonPath: .status.expiresAt
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Held")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Mode
      type: string
      jsonPath: .spec.mode
      priority: 1
    - name: Token
      type: integer
      jsonPath: .status.fencingToken
      priority: 1
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
      priority: 1
