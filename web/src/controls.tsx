// The small pieces that take the user's input.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { t } from "./words";

interface FormProps {
  onSubmit: (values: Record<string, string>) => void;
  children: ComponentChildren;
}

export function Form({ onSubmit, children }: FormProps): JSX.Element {
  return (
    <form
      class="tools"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(Object.fromEntries(new FormData(event.currentTarget)) as Record<string, string>);
      }}
    >
      {children}
    </form>
  );
}

interface FieldProps {
  name: string;
  label: string;
  /** It replaces what was typed whenever it changes. */
  value: string | undefined;
}

export function Field({ name, label, value }: FieldProps): JSX.Element {
  return <input key={value} name={name} defaultValue={value} aria-label={label} placeholder={label} />;
}

export type Option = [value: string, name: string];

export function named(names: string[]): Option[] {
  return names.map((name) => [name, name]);
}

interface ChoiceProps {
  label: string;
  value: string;
  options: Option[];
  onChange: (value: string) => void;
}

export function Choice({ label, value, options, onChange }: ChoiceProps): JSX.Element {
  // A link can hold a value that is not on offer, and the control must not then show another.
  const all = options.some(([offered]) => offered === value) ? options : [...options, ...named([value])];
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {all.map(([value, name]) => (
        <option key={value} value={value}>
          {name}
        </option>
      ))}
    </select>
  );
}

interface ConfirmProps {
  label: string;
  question: string;
  /** The words of the button that says yes. */
  consent: string;
  onConfirm: () => void;
}

/** A button that asks before it acts. */
export function Confirm({ label, question, consent, onConfirm }: ConfirmProps): JSX.Element {
  const [isAsking, setAsking] = useState(false);
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), [isAsking]);
  const confirm = (): void => {
    dialog.current?.close();
    onConfirm();
  };
  return (
    <>
      <button onClick={() => setAsking(true)}>{label}</button>
      {isAsking && (
        <dialog class="card" ref={dialog} aria-label={question} onClose={() => setAsking(false)}>
          <p>{question}</p>
          <div class="tools pager">
            <button onClick={() => dialog.current?.close()}>{t("Go back")}</button>
            <button class="primary" onClick={confirm}>
              {consent}
            </button>
          </div>
        </dialog>
      )}
    </>
  );
}
