// A DeepSeek Harness plug-in that starts a Provolve run, shows its status, and pauses it.
// Its one setting, `command`, is the path of `provolve` where that is not on PATH.
import { execFile, spawn } from 'node:child_process'
import { closeSync, existsSync, fstatSync, mkdirSync, openSync, readFileSync } from 'node:fs'
import { isAbsolute, join } from 'node:path'

export const name = 'provolve'
export const inject = ['tools']

const SETTLE_MS = 10_000 // a run that cannot start says so well within this

const project = { type: 'string', description: 'The absolute path of the folder with provolve.toml' }

export function apply(ctx, config) {
  const command = config?.command ?? 'provolve'

  const register = (name, description, properties, run) =>
    ctx.tools.register({
      name,
      description,
      parameters: { type: 'object', properties: { project, ...properties }, required: ['project'] },
      output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
      async execute(args) {
        if (!isAbsolute(args.project)) throw new Error('`project` must be an absolute path.')
        return run(args)
      },
    })

  const ask = (folder, verb) =>
    new Promise((resolve) =>
      execFile(command, ['-C', folder, verb], (error, stdout, stderr) =>
        resolve(`${stdout}${stderr}`.trim() || String(error)),
      ),
    )

  register(
    'provolve_run',
    'Starts or resumes a Provolve run in the background, which improves an agent and tests the ' +
      'gain. It pays for model calls, so use only a budget that the user gave.',
    {
      budget_usd: { type: 'number', description: 'The most to spend, in US dollars' },
      budget_trials: { type: 'integer', description: 'The most trials' },
    },
    ({ project, budget_usd, budget_trials }) => {
      const limits = Object.entries({ usd: budget_usd, trials: budget_trials })
        .filter(([, value]) => value != null)
        .map(([unit, value]) => `--budget-${unit}=${value}`)
      if (!limits.length) throw new Error('Ask the user for `budget_usd` or `budget_trials`.')
      if (!existsSync(join(project, 'provolve.toml'))) throw new Error('It has no provolve.toml.')
      mkdirSync(join(project, '.provolve'), { recursive: true })
      const path = join(project, '.provolve', 'dsh.log')
      const log = openSync(path, 'a') // a run that is still going may be writing to it
      const start = fstatSync(log).size
      // Detached, so that the run outlives this session.
      const child = spawn(command, ['-C', project, 'run', ...limits], {
        detached: true,
        stdio: ['ignore', log, log],
      })
      closeSync(log)
      child.unref()
      return new Promise((resolve, reject) => {
        const timer = setTimeout(resolve, SETTLE_MS, `The run is going. Its log is ${path}.`)
        child.on('error', reject)
        child.on('close', (code) => {
          clearTimeout(timer)
          const said = readFileSync(path).subarray(start).toString().slice(-2000)
          resolve(`The run ended with exit code ${code}.\n${said}`)
        })
      })
    },
  )

  register('provolve_status', "Shows a Provolve run's progress or verdict.", {}, ({ project }) =>
    ask(project, 'status'),
  )

  register('provolve_stop', 'Pauses a Provolve run, keeping all paid work.', {}, ({ project }) =>
    ask(project, 'stop'),
  )
}
