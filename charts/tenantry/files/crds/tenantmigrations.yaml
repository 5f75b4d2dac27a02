apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenantmigrations.tenantry.dev
spec:
  group: tenantry.dev
  names:
    categories:
    - tenantry
    kind: TenantMigration
    plural: tenantmigrations
    singular: tenantmigration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .status.sourceShard
      name: From
      type: string
    - jsonPath: .spec.targetShard
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One live move of a tenant to another shard.
        properties:
          spec:
            description: Who moves, and where to. Only `cancel` can change.
            properties:
              cancel:
                default: false
                description: Stops the move and undoes it, unless it has already cut over.
                type: boolean
              provision:
                default: false
                description: >-
                  Creates `targetShard` from the Fleet's `dedicatedShard` if it doesn't exist. It
                  is removed again once empty.
                type: boolean
              targetShard:
                description: The name of the Shard to move it to.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              tenant:
                description: The name of the Tenant to move.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              tenantId:
                description: "Instead of `tenant`: the id of retained rows. The empty id is the dead letters that have no tenant."
                maxLength: 256
                nullable: true
                type: string
            required:
            - targetShard
            type: object
            x-kubernetes-validations:
            - message: set tenant, or tenantId for rows that have no Tenant
              rule: has(self.tenant) != has(self.tenantId)
            - fieldPath: .tenant
              message: tenant is immutable
              rule: "has(self.tenant) ? has(oldSelf.tenant) && self.tenant == oldSelf.tenant : !has(self.tenantId) || has(oldSelf.tenantId) && self.tenantId == oldSelf.tenantId"
            - fieldPath: .targetShard
              message: targetShard is immutable
              rule: self.targetShard == oldSelf.targetShard
            - fieldPath: .cancel
              message: cancel can't be undone; create a new TenantMigration
              rule: self.cancel || !oldSelf.cancel
          status:
            description: What the operator last saw.
            nullable: true
            properties:
              completionTime:
                description: When the move reached a final phase.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: "`Ready` says whether the spec is met and, if not, why."
                items:
                  description: One aspect of a resource's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the way out, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this was decided from.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      description: The aspect. Every kind has `Ready`.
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
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                description: The step that the move is at. `Succeeded`, `Failed` and `Cancelled` are final.
                enum:
                - Pending
                - Provisioning
                - Copying
                - Verifying
                - CuttingOver
                - CleaningUp
                - Succeeded
                - Failed
                - Cancelled
                - null
                nullable: true
                type: string
              progress:
                description: How much of the copy is done, as a percentage.
                nullable: true
                type: string
              rows:
                description: "The tenant's events: counted at the start, then as verified on both shards."
                format: int64
                nullable: true
                type: integer
              sourceShard:
                description: The shard that owned the tenant when the move began.
                nullable: true
                type: string
              startTime:
                description: When the move left `Pending`.
                format: date-time
                nullable: true
                type: string
              tenantId:
                description: The id of the tenant being moved.
                nullable: true
                type: string
              writePauseMilliseconds:
                description: How long the cutover held the tenant's writes back.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: TenantMigration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
