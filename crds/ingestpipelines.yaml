apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ingestpipelines.tenantry.dev
spec:
  group: tenantry.dev
  names:
    categories:
    - tenantry
    kind: IngestPipeline
    plural: ingestpipelines
    singular: ingestpipeline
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
    - jsonPath: .status.table
      name: Table
      type: string
    - jsonPath: .status.readyReplicas
      name: Workers
      type: integer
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
        description: A stream of events, the workers that take it in, and its table on every shard.
        properties:
          spec:
            default: {}
            description: Where events come from, and how they become rows.
            properties:
              columns:
                description: The fields that get a column. All others are kept in the column `extra`.
                items:
                  properties:
                    from:
                      description: A path into the event, with dots between the keys. Unset, it is the name.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: "The column's name in SQL: lower-case letters, digits and underscores."
                      maxLength: 63
                      pattern: ^[a-z_][a-z0-9_]*$
                      type: string
                      x-kubernetes-validations:
                      - message: this name belongs to a column that every table has
                        rule: "!(self in ['tenant_id', 'time', 'extra', 'tableoid', 'xmin', 'xmax', 'cmin', 'cmax', 'ctid'])"
                    type:
                      description: The column's type. It can't change once the column exists.
                      enum:
                      - text
                      - bigint
                      - double
                      - numeric
                      - boolean
                      - timestamp
                      - uuid
                      - inet
                      - json
                      type: string
                  required:
                  - name
                  - type
                  type: object
                maxItems: 250
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              id:
                description: >-
                  The field that identifies an event. One seen again with the same tenant, time
                  and id is stored once.
                nullable: true
                properties:
                  from:
                    description: A path into the event, with dots between the keys.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - from
                type: object
              partitionInterval:
                default: 1d
                description: The span of time in each partition, in hours or days. Immutable.
                maxLength: 24
                pattern: ^([0-9]{1,5}(ms|s|m|h|d))+$
                type: string
                x-kubernetes-validations:
                - message: partitionInterval is a number of hours or days, such as 6h or 1d
                  rule: self.matches('^[1-9][0-9]{0,3}[hd]$')
                - message: partitionInterval is immutable
                  rule: self == oldSelf
              replicas:
                default: 1
                description: The number of workers.
                format: uint32
                maximum: 100.0
                minimum: 0.0
                type: integer
              resources:
                description: Each worker's CPU and memory.
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: The most that the container may use, as in a pod.
                    type: object
                  requests:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: What the container is guaranteed, as in a pod.
                    type: object
                type: object
              source:
                default:
                  http: {}
                description: Where events come from.
                properties:
                  http:
                    default: {}
                    description: Events are posted to `/v1/events` on the Service `<pipeline>-ingest`, port 8080.
                    type: object
                type: object
              tenant:
                default:
                  from: tenant
                description: >-
                  The field that names an event's tenant. With a tenant's own token, events may
                  leave it out.
                properties:
                  from:
                    description: A path into the event, with dots between the keys.
                    maxLength: 256
                    minLength: 1
                    type: string
                required:
                - from
                type: object
              time:
                default:
                  from: time
                  timeZone: UTC
                description: The field that holds an event's time.
                properties:
                  format:
                    description: "`seconds`, `milliseconds`, `microseconds` or `nanoseconds` since 1970, or a strftime pattern such as `%d/%m/%Y`. Unset, RFC 3339, RFC 2822 and numbers since 1970 are told apart."
                    maxLength: 100
                    nullable: true
                    pattern: ^((milli|micro|nano)?seconds|.*%.*)$
                    type: string
                  from:
                    default: time
                    description: A path into the event, with dots between the keys.
                    maxLength: 256
                    minLength: 1
                    type: string
                  timeZone:
                    default: UTC
                    description: The IANA zone of times that name no offset, in `timestamp` columns too.
                    maxLength: 64
                    minLength: 1
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .id
              message: id can't be added or removed, because the table's key would change
              rule: has(self.id) == has(oldSelf.id)
            - fieldPath: .columns
              message: no column can be named id when spec.id is set
              rule: "!has(self.id) || !has(self.columns) || self.columns.all(c, c.name != 'id')"
          status:
            description: What the operator last saw.
            nullable: true
            properties:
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
              readyReplicas:
                description: The number of workers that take events.
                format: int32
                nullable: true
                type: integer
              replicas:
                description: The number of workers.
                format: int32
                nullable: true
                type: integer
              selector:
                description: The label selector of the workers, for autoscalers.
                nullable: true
                type: string
              table:
                description: The table's name on every shard.
                nullable: true
                type: string
            type: object
        required: []
        title: IngestPipeline
        type: object
        x-kubernetes-validations:
        - message: "metadata.name also names a table and a Service: start with a letter and use at most 48 letters, digits and dashes"
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
